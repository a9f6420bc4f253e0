import bz2
import gzip
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import engine
from engine import corpus

TEXT = "naïve café naïve\n\n語 жизнь كلمة 🙂\nनमस्ते café\n"
PLAIN = TEXT.encode()
FORMS = {
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "cr": PLAIN.replace(b"\n", b"\r"),
    "bom": TEXT.encode("utf-8-sig"),
    "bom inside": TEXT.replace("語", "\ufeff語").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "utf-32": TEXT.encode("utf-32"),
    "tabs": PLAIN.replace(b" ", b"\t"),
    "padding": PLAIN.replace(b" ", b"   ").replace(b"\n", b" \t\n"),
    "no-break spaces": TEXT.replace(" ", "\xa0").encode(),
    "ideographic spaces": TEXT.replace(" ", "\u3000").encode(),
    "no last newline": PLAIN[:-1],
    "gzip": gzip.compress(PLAIN),
    "bzip2": bz2.compress(PLAIN),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
}
TINY = {"vector_size": 4, "min_count": 1, "sample": 0, "epochs": 2, "workers": 1}


def documents_in(batches):
    documents = []
    for batch in batches:
        lines = batch.text.split(corpus.LINE_END)[:-1]
        assert len(lines) == batch.lines
        for number, line in enumerate(lines, batch.first):
            if number == len(documents):
                documents.append([])
            documents[number] += [word.decode() for word in line.split(corpus.WORD_END) if word]
    assert sum(batch.finished for batch in batches) == len(documents)
    return documents


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_trains_the_same_model(tmp_path, form):
    (tmp_path / "corpus").write_bytes(FORMS[form])
    model = engine.Doc2Vec(corpus_file=tmp_path / "corpus", **TINY)
    lines = [engine.TaggedDocument(line.split(), [i]) for i, line in enumerate(TEXT.splitlines())]
    expected = engine.Doc2Vec(lines, **TINY)
    assert model.wv.index_to_key == expected.wv.index_to_key
    assert (model.dv.vectors == expected.dv.vectors).all()
    assert model.trained_rows().tolist() == [0, 2, 3]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ab é\n\u2003", max_size=60), st.integers(1, 9))
def test_no_batch_boundary_loses_a_word_or_a_line(tmp_path_factory, text, size):
    path = tmp_path_factory.getbasetemp() / "boundaries.txt"
    path.write_text(text, encoding="utf-8")
    expected = [line.split() for line in text.splitlines()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpus, "BATCH_BYTES", size)
        patch.setattr(corpus, "PIECE_WORDS", size)
        assert documents_in(list(corpus.TextFile(path))) == expected
        assert documents_in(list(corpus.Documents(expected, tagged=False))) == expected


BAD_FILES = {
    "line 20,001: invalid byte 0xe9.*iconv": b"plain text\n" * 20_000 + "café\n".encode("cp1252"),
    "line 1: a NUL byte.*UTF-16": "plain text".encode("utf-16-le"),
    "begins as utf-16": "text".encode("utf-16") + b"\x00\xd8a\x00",
    "is empty": b"",
    "only blank lines": b"\n \n\t\n",
    "min_count=5": b"each word once",
    "incomplete gzip": gzip.compress(PLAIN)[:-9],
    "zip archive": b"PK\x03\x04...",
    "without a space": b"x" * (3 << 20),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, message):
    (tmp_path / "corpus").write_bytes(BAD_FILES[message])
    with pytest.raises(engine.CorpusError, match=message):
        engine.Word2Vec(corpus_file=tmp_path / "corpus")


def test_a_pipe_is_refused_without_being_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(engine.CorpusError, match="only once"):
        engine.Word2Vec(corpus_file=tmp_path / "pipe")


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([], "empty"),
        (["a whole sentence"], "split"),
        ([["a"], ["b", 3]], "Document 1: the word 3"),
        ([["caf\udce9"]], "wrong encoding"),
        (iter([["a"]]), "one-shot"),
        ("corpus.txt", "corpus_file"),
    ],
)
def test_a_bad_iterable_is_refused_with_its_cause(documents, message):
    with pytest.raises((TypeError, engine.CorpusError), match=message):
        engine.Word2Vec(documents, **TINY)


def test_a_one_shot_iterator_serves_for_one_pass_only():
    lines = [["new york", "city"]] * 5
    model = engine.Word2Vec(**TINY)
    model.build_vocab(iter(lines))
    assert "new york" in model.wv
    unread = iter(lines)
    with pytest.raises(engine.CorpusError, match=r"one-shot.*2 epochs"):
        model.train(unread, total_examples=5)
    assert model.train(unread, total_examples=5, epochs=1) == (10, 10)


def test_a_one_shot_iterator_in_disguise_is_found_out():
    class Wrapper:
        lines = iter([["a", "b"]])

        def __iter__(self):
            return self.lines

    with pytest.raises(engine.CorpusError, match=r"epoch 1.*one-shot"):
        engine.Word2Vec(Wrapper(), **TINY)


def test_a_word_in_two_unicode_forms_gets_a_warning(caplog):
    engine.Word2Vec([["caf\xe9", "na\xefve"]], **TINY)
    assert not caplog.text
    engine.Word2Vec([["caf\xe9", "cafe\u0301"]], **TINY)
    assert "two Unicode forms" in caplog.text
