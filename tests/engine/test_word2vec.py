import logging
import math
import signal
import threading

import numpy as np
import pytest

import engine
from engine import builds

SMALL = {"vector_size": 20, "epochs": 2, "workers": 1}


@pytest.mark.parametrize("sg", [0, 1])
def test_words_of_a_topic_come_out_nearest(corpus_file, build, sg):
    model = engine.Word2Vec(corpus_file=corpus_file, sg=sg, vector_size=20, build=build)
    assert model.build == build
    for topic in range(10):
        nearest = model.wv.most_similar(f"t{topic}_0", topn=19)
        assert {word.partition("_")[0] for word, _ in nearest} == {f"t{topic}"}


def test_one_worker_and_a_seed_repeat_exactly(corpus_file):
    first, again, other = (
        engine.Word2Vec(corpus_file=corpus_file, seed=seed, **SMALL).wv.vectors
        for seed in (5, 5, 6)
    )
    assert (first == again).all() and not np.allclose(first, other)


@pytest.mark.parametrize("sg", [0, 1])
def test_builds_and_vector_paths_agree_within_rounding(corpus_file, sg, monkeypatch):
    expected = engine.Word2Vec(corpus_file=corpus_file, sg=sg, **SMALL).wv.vectors
    for build, simd in [("debug", ""), ("release", "portable")]:
        monkeypatch.setenv("ENGINE_BUILD", build)
        monkeypatch.setenv("ENGINE_SIMD", simd)
        model = engine.Word2Vec(corpus_file=corpus_file, sg=sg, **SMALL)
        assert model._build == builds.Build(build, simd or builds.choose().simd)
        np.testing.assert_allclose(model.wv.vectors, expected, atol=1e-4)


@pytest.mark.parametrize("words", [2, 5, 1000])
def test_wide_windows_on_few_words_stay_stable(words):
    chances = 1 / np.arange(1, words + 1)
    lines = np.random.default_rng(0).choice(words, (40, 200), p=chances / chances.sum())
    options = {"window": 50, "negative": 15, "sample": 0, "sg": 1}
    model = engine.Word2Vec(lines.astype(str).tolist(), **options, **SMALL)
    assert np.abs(model.wv.vectors).max() < 10


def test_divergence_is_an_error(corpus_file):
    with pytest.raises(engine.TrainingError, match="alpha below"):
        engine.Word2Vec(corpus_file=corpus_file, alpha=1e6, **SMALL)


def test_frequent_words_are_thinned_at_the_published_rate():
    corpus = [["the"] * 99 + ["rare"]] * 1000
    model = engine.Word2Vec(sample=0.01, **SMALL)
    model.build_vocab(corpus)
    trained, read = model.train(corpus, epochs=1)
    ratio = 1000 / 99_000
    assert read == 100_000
    assert trained == pytest.approx(1000 + 99_000 * (ratio**0.5 + ratio), rel=0.03)


def test_the_loss_is_exact_past_float32_and_across_threads():
    # With alpha=0 every score stays 0, so each pair of rows adds exactly ln 2. In float32, a sum
    # stops growing at 2^24. A noise word equal to the target, 1 draw in 2,000, is left out.
    corpus = [[f"w{(i + j) % 2000}" for j in range(100)] for i in range(0, 4000, 2)]
    options = {"vector_size": 1, "window": 1, "negative": 65, "sample": 0, "alpha": 0, "epochs": 1}
    model = engine.Word2Vec(corpus, sg=1, workers=4, compute_loss=True, **options)
    expected = len(corpus) * 198 * (1 + 65 * 1999 / 2000) * math.log(2)
    assert expected > 2**24
    assert model.get_latest_training_loss() == pytest.approx(expected, rel=1e-4)


def test_callbacks_come_in_order(corpus_file):
    class Record:
        def __getattr__(self, event):
            return lambda model: events.append(event)

    events = []
    engine.Word2Vec(corpus_file=corpus_file, epochs=2, vector_size=8, callbacks=[Record()])
    batches = math.ceil(corpus_file.stat().st_size / engine.corpus.BATCH_BYTES)
    epoch = ["on_epoch_begin", *["on_batch_end"] * batches, "on_epoch_end"]
    assert events == ["on_train_begin", *epoch, *epoch, "on_train_end"]


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_a_workers_exception_reaches_the_caller_and_ends_the_rest(corpus_file, error):
    class Fail(engine.Callback):
        def on_batch_end(self, model):
            raise error

    before = set(threading.enumerate())
    with pytest.raises(error):
        engine.Word2Vec(corpus_file=corpus_file, workers=2, epochs=10**6, callbacks=[Fail()])
    assert set(threading.enumerate()) == before


def test_a_second_run_at_once_is_refused(corpus_file):
    class Nest(engine.Callback):
        def on_batch_end(self, model):
            model.train(corpus_file=corpus_file)

    with pytest.raises(RuntimeError, match="already training"):
        engine.Word2Vec(corpus_file=corpus_file, callbacks=[Nest()])


def test_a_signal_handler_can_save_and_ctrl_c_stops_every_worker(start, corpus_file, tmp_path):
    job = start("endless", corpus_file)
    assert job.stdout.readline() == "training\n"
    job.terminate()
    assert job.stdout.readline() == "saved\n"
    assert engine.Word2Vec.load(tmp_path / "model.ckpt").unfinished
    job.send_signal(signal.SIGINT)
    assert job.communicate(timeout=30)[0] == "threads 1 unfinished True\n"


def test_ctrl_c_at_any_moment_leaves_no_worker_behind(run):
    assert run("interrupted").stdout == "0\n"


def test_a_long_run_logs_its_progress(corpus_file, caplog, monkeypatch):
    monkeypatch.setattr(engine.progress, "LOG_EVERY_SECONDS", 0)
    with caplog.at_level(logging.INFO, "engine"):
        engine.Word2Vec(corpus_file=corpus_file, **SMALL)
    assert "counting:" in caplog.text and "words/s, alpha" in caplog.text
    assert "epoch 2 of 2: done, 120000 words" in caplog.text


@pytest.mark.parametrize("total", [{}, {"total_examples": 10_000}, {"total_words": 120_000}])
def test_the_learning_rate_falls_evenly_however_the_size_is_given(sentences, total):
    class Record(engine.Callback):
        def on_batch_end(self, model):
            rates.append(model._progress.alpha)

    rates, model = [], engine.Word2Vec(**SMALL)
    model.build_vocab(sentences)
    model.train(sentences, start_alpha=0.1, end_alpha=0.02, callbacks=[Record()], **total)
    np.testing.assert_allclose(rates, np.linspace(0.1, 0.02, len(rates) + 1)[1:], atol=0.004)


@pytest.mark.parametrize("model", [engine.Word2Vec, engine.Doc2Vec, engine.LsiModel])
def test_an_unsupported_argument_is_refused_by_name(model):
    with pytest.raises(TypeError, match=r"'hs' .*'size' \(use vector_size\)"):
        model(hs=1, size=100)


@pytest.mark.parametrize(
    "wrong",
    [
        {"vector_size": 0},
        {"vector_size": 1.5},
        {"window": 0},
        {"negative": 0},
        {"alpha": math.nan},
        {"sample": -1},
        {"workers": -1},
        {"epochs": 0},
        {"sg": 2},
        {"build": "fast"},
        {"callbacks": engine.Callback()},
    ],
    ids="".join,
)
def test_a_wrong_value_is_refused_by_name(wrong):
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))):
        engine.Word2Vec(**wrong)


def test_steps_out_of_order_say_what_to_call(sentences):
    model = engine.Word2Vec()
    with pytest.raises(RuntimeError, match="build_vocab"):
        model.train(sentences)
    model.build_vocab(sentences)
    with pytest.raises(RuntimeError, match="train"):
        model.resume(sentences)
    with pytest.raises(RuntimeError, match="new model"):
        model.build_vocab(sentences)
    with pytest.raises(RuntimeError, match="compute_loss"):
        model.get_latest_training_loss()
