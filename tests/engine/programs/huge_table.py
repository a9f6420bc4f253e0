"""Train 40 rows of a huge table, from FIRST on. Usage: ROWS WIDTH FIRST [WATCHED_ROW...]"""

import json
import sys
from pathlib import Path

import engine

rows, width, first, *watched = map(int, sys.argv[1:])
words = "".join(f"word{row % 4}\n" for row in range(40))
Path("corpus.txt").write_text("\n" * first + words + "\n" * (rows - first - 40))

model = engine.Doc2Vec(corpus_file="corpus.txt", vector_size=width, sample=0, epochs=2, workers=2)
model.save("model.ckpt")
peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
result = {
    "shape": model.dv.vectors.shape,
    "trained": model.trained_rows().tolist(),
    "written": [row for row in watched if model.dv.vectors[row].any()],
    "peak_mb": int(peak) / 1024,
}
print(json.dumps(result))
