import json

import numpy as np
import pytest

import engine
from engine import TaggedDocument

MODES = [{"dm": 1}, {"dm": 0}, {"dm": 0, "dbow_words": 1}]
TINY = {"vector_size": 8, "min_count": 1, "sample": 0, "epochs": 2, "workers": 1}


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_trained_and_inferred_documents_find_their_topic(sentences, build, mode):
    documents = [TaggedDocument(words, [i]) for i, words in enumerate(sentences[:1000])]
    options = {"vector_size": 20, "sample": 0, "epochs": 20, "workers": 1, "build": build}
    model = engine.Doc2Vec(documents, window=1, **mode, **options)
    inferred = [model.infer_vector(words) for words in sentences[5000:5050]]
    for queries in (range(50), inferred):
        nearest = np.array([[tag for tag, _ in model.dv.most_similar(query)] for query in queries])
        assert np.mean(nearest % 10 == np.arange(50)[:, None] % 10) > 0.7  # By chance, 0.1.


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_inference_repeats_and_leaves_a_read_only_model_alone(corpus_file, tmp_path, mode):
    engine.Doc2Vec(corpus_file=corpus_file, **mode, **TINY).save(tmp_path / "model")
    model = engine.Doc2Vec.load(tmp_path / "model", mmap="r")  # A write would be a segfault.
    words = ["t1_1", "t1_2", "unknown", "t1_3"]
    assert model.infer_vector(words).any()
    assert (model.infer_vector(words) == model.infer_vector(words)).all()
    assert not model.infer_vector(["unknown"]).any()
    with pytest.raises(engine.CorpusError, match="split"):
        model.infer_vector("t1_1 t1_2")


@pytest.mark.parametrize("workers", [1, 3, 14])
def test_no_document_is_skipped_whatever_the_workers(corpus_file, workers):
    model = engine.Doc2Vec(corpus_file=corpus_file, **TINY | {"workers": workers})
    assert model.trained_rows().tolist() == list(range(10_000))


def test_rows_that_were_only_initialised_are_not_called_trained(corpus_file):
    model = engine.Doc2Vec(corpus_file=corpus_file, alpha=0, **TINY)
    assert model.dv.trained.all() and model.dv.vectors.all(axis=1).any()
    assert not len(model.trained_rows())


@pytest.mark.parametrize("source", ["file", "iterable"])
def test_a_long_document_is_trained_to_its_last_word(tmp_path, source):
    lines = [["first"], ["filler"] * 50_000 + ["ending"], ["last"]]
    (tmp_path / "corpus").write_text("\n".join(map(" ".join, lines)))
    corpus = {"corpus_file": tmp_path / "corpus"}
    if source == "iterable":
        corpus = {"corpus_iterable": [TaggedDocument(words, [i]) for i, words in enumerate(lines)]}
    model = engine.Doc2Vec(**TINY)
    model.build_vocab(**corpus)
    before = model.wv["ending"]
    assert model.train(**corpus) == (2 * 50_003, 2 * 50_003)
    assert (model.wv["ending"] != before).any()
    assert model.corpus_count == 3 and model.trained_rows().tolist() == [0, 1, 2]


def test_a_document_of_millions_of_words_takes_no_more_memory(run):
    (_, small), (trained, large) = (
        map(int, run("streamed", words).stdout.split()) for words in (500_000, 5_000_000)
    )
    assert trained == 5_000_000 and large - small < 10


def test_tags_of_any_kind_cost_one_row_each():
    documents = [
        TaggedDocument(["a", "b"], [10**18, "news"]),
        TaggedDocument(["b", "c"], [np.int64(-5), "news"]),
        TaggedDocument(["c", "a"], []),
    ]
    model = engine.Doc2Vec(documents, **TINY)
    assert model.dv.index_to_key == [10**18, "news", -5]
    assert model.dv.vectors.shape == (3, 8) and len(model.trained_rows()) == 3
    assert (model.dv[10**18] == model.dv.vectors[0]).all()
    with pytest.raises(KeyError):
        model.dv[0]


def test_shuffled_numbers_are_their_own_rows():
    model = engine.Doc2Vec([TaggedDocument(["a"], [tag]) for tag in (2, 0, 1)], **TINY)
    assert list(model.dv.index_to_key) == [0, 1, 2]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (["a"], "TaggedDocument"),
        (TaggedDocument(["a"], "tag"), "tags must be a list"),
        (TaggedDocument(["a"], [1.5]), "str or an int"),
        (TaggedDocument(["a"], []), "No document has a tag"),
    ],
)
def test_wrong_tags_are_explained(document, message):
    with pytest.raises((TypeError, engine.CorpusError), match=message):
        engine.Doc2Vec([document], **TINY)


def test_a_document_that_the_vocabulary_never_saw_is_refused(tmp_path):
    model = engine.Doc2Vec([TaggedDocument(["a"], [0])], **TINY)
    (tmp_path / "longer").write_text("a\na\n")
    for corpus in [([TaggedDocument(["a"], ["new"])], None), (None, tmp_path / "longer")]:
        with pytest.raises(engine.CorpusError, match="infer_vector"):
            model.train(*corpus)


@pytest.mark.parametrize(("rows", "first"), [(400_000, 357_900), (720_000, 715_810)])
def test_rows_on_both_sides_of_a_32_bit_limit_train_in_little_memory(run, tmp_path, rows, first):
    result = json.loads(run("huge_table", rows, 6000, first, *range(30)).stdout)
    assert result["shape"] == [rows, 6000]
    assert result["trained"] == list(range(first, first + 40)) and result["written"] == []
    assert result["peak_mb"] < 150
    for mode in ("c", None):
        loaded = engine.Doc2Vec.load(tmp_path / "model.ckpt", mmap=mode)
        assert loaded.trained_rows().tolist() == result["trained"]
    assert (tmp_path / "model.ckpt").stat().st_blocks * 512 < 10e6
