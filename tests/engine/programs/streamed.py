"""Train on WORDS words that are all one document. Prints the words trained and the peak in MB."""

import sys
from pathlib import Path

import engine

with open("corpus.txt", "w") as file:
    for _ in range(int(sys.argv[1]) // 1000):
        file.write("".join(f"w{i} " for i in range(1000)))
model = engine.Doc2Vec(dm=0, vector_size=8, negative=1, sample=0, epochs=1, workers=2)
model.build_vocab(corpus_file="corpus.txt")
trained, _ = model.train(corpus_file="corpus.txt", total_examples=1)
print(trained, int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024)
