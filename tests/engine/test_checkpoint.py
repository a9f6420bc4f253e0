import itertools
import mmap
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest

import engine
from engine import checkpoint

SMALL = {"vector_size": 12, "epochs": 2, "workers": 1, "compute_loss": True}
VERSION_1 = Path(__file__).parent / "data" / "version-1.ckpt"


class SaveEachBatch(engine.Callback):
    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()

    def on_batch_end(self, model):
        model.save(self.folder / f"{next(self.numbers)}.ckpt")


@pytest.mark.parametrize("kind", [engine.Word2Vec, engine.Doc2Vec])
def test_a_resumed_run_ends_exactly_where_the_whole_one_did(kind, corpus_file, tmp_path):
    whole = kind(corpus_file=corpus_file, callbacks=[SaveEachBatch(tmp_path)], **SMALL)
    whole.save(tmp_path / "whole")
    last = len(list(tmp_path.glob("*.ckpt"))) - 1
    for number in (0, last // 2, last // 2 + 3, last):
        model = kind.load(tmp_path / f"{number}.ckpt")
        assert model.unfinished
        model.resume(corpus_file=corpus_file)
        model.save(tmp_path / "resumed")
        assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
        assert not model.unfinished


def test_every_snapshot_among_many_workers_is_at_a_batch_boundary(corpus_file, tmp_path):
    options = SMALL | {"workers": 6, "epochs": 1, "sample": 0, "vector_size": 64}
    engine.Doc2Vec(corpus_file=corpus_file, callbacks=[SaveEachBatch(tmp_path)], **options)
    batches = list(engine.corpus.TextFile(corpus_file))
    assert len(list(tmp_path.iterdir())) == len(batches)
    for path in tmp_path.iterdir():
        model = engine.Doc2Vec.load(path)
        recorded = [model._progress.epoch.is_done(number) for number in range(len(batches))]
        in_table = model.dv.vectors.any(axis=1)
        assert (in_table == np.repeat(recorded, [batch.lines for batch in batches])).all()
        assert model.resume(corpus_file=corpus_file) == (120_000, 120_000)


def test_threads_that_save_without_rest_do_not_starve_training(corpus_file, tmp_path):
    def save_until_done():
        while not done.is_set():
            model.save(tmp_path / "model")
            states.append(engine.Word2Vec.load(tmp_path / "model").unfinished)

    model, done, states = engine.Word2Vec(**SMALL | {"workers": 3}), threading.Event(), []
    model.build_vocab(corpus_file=corpus_file)
    savers = [threading.Thread(target=save_until_done) for _ in range(2)]
    for saver in savers:
        saver.start()
    try:
        assert model.train(corpus_file=corpus_file)[1] == 240_000
    finally:
        done.set()
        for saver in savers:
            saver.join()
    assert any(states) and os.listdir(tmp_path) == ["model"]


def test_resuming_in_another_corpus_is_refused(sentences, tmp_path):
    engine.Word2Vec(sentences, callbacks=[SaveEachBatch(tmp_path)], **SMALL)
    with pytest.raises(engine.CorpusError, match="begins differently"):
        engine.Word2Vec.load(tmp_path / "2.ckpt").resume(sentences[::-1])


def test_a_loaded_model_is_mapped_and_training_it_leaves_the_file(corpus_file, tmp_path):
    path = tmp_path / "model"
    engine.Word2Vec(corpus_file=corpus_file, **SMALL).save(path)
    content, model = path.read_bytes(), engine.Word2Vec.load(path)
    assert isinstance(model.wv.vectors.base, mmap.mmap)
    model.train(corpus_file=corpus_file)
    assert path.read_bytes() == content
    model.save(path)  # Over the very file that it maps.
    assert (engine.Word2Vec.load(path, mmap=None).wv.vectors == model.wv.vectors).all()
    with pytest.raises(ValueError, match="read-only"):
        engine.Word2Vec.load(path, mmap="r").train(corpus_file=corpus_file)


@pytest.mark.parametrize("kills", [8, pytest.param(100, marks=pytest.mark.stress)])
def test_kill_9_at_any_moment_leaves_a_whole_checkpoint(start, tmp_path, kills):
    job, moments, interrupted = start("killed_while_saving"), random.Random(0), 0
    # On a slow disk most moments fall after the write, in the rename and the last sync.
    for done in range(1000):
        if done >= kills and interrupted:
            break
        print(moments.uniform(0, 0.03), file=job.stdin, flush=True)
        finished = int(job.stdout.readline())
        values = np.unique(engine.KeyedVectors.load(tmp_path / "model.ckpt").vectors).tolist()
        assert values in ([finished], [finished + 1])
        drafts = len(list(tmp_path.glob(".*.draft")))
        assert drafts <= 1, "each writer clears what the last one left"
        interrupted += drafts
    assert interrupted, "no kill came during a write"


def test_a_failed_write_leaves_the_previous_checkpoint(run, tmp_path):
    (tmp_path / "model.ckpt").write_bytes(VERSION_1.read_bytes())
    assert "File too large" in run("disk_full", status=1).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [VERSION_1.read_bytes()]


def test_saving_keeps_links_and_permissions_and_refuses_special_files(tmp_path):
    vectors, target, link = engine.KeyedVectors(["a"], [[1]]), tmp_path / "a", tmp_path / "latest"
    target.touch(0o600)
    link.symlink_to(target)
    vectors.save(link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert engine.KeyedVectors.load(target)["a"] == 1
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        vectors.save(tmp_path / "pipe")
    with pytest.raises(FileNotFoundError, match="create the folder"):
        vectors.save(tmp_path / "absent" / "a")


def test_version_1_still_loads_and_resumes():
    """The file was saved after the first of two epochs over these documents."""
    documents = [engine.TaggedDocument(["a", "b", "é"], ["x"]), engine.TaggedDocument(["a"], [7])]
    model = engine.Doc2Vec.load(VERSION_1)
    assert (model.wv.index_to_key, model.dv.index_to_key) == (["a", "b", "é"], ["x", 7])
    assert model.wv.counts.tolist() == [2, 1, 1]
    assert model.dv["x"].tolist() == pytest.approx([0.3497136, -0.2843685], abs=1e-7)
    assert model.resume(documents) == (8, 8)


def test_any_damage_is_reported(tmp_path):
    content, path = VERSION_1.read_bytes(), tmp_path / "model"
    engine.Doc2Vec.load(VERSION_1).save(tmp_path / "expected")
    for at in range(len(content)):
        path.write_bytes(content[:at])
        with pytest.raises(engine.CheckpointError, match="damaged"):
            engine.Doc2Vec.load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        try:
            model = engine.Doc2Vec.load(path)
        except engine.CheckpointError:
            continue
        model.save(path)  # Only a bit of padding may go unnoticed.
        assert path.read_bytes() == (tmp_path / "expected").read_bytes()


def test_a_newer_foreign_or_other_file_is_named_as_such(tmp_path):
    content, path = bytearray(VERSION_1.read_bytes()), tmp_path / "model"
    content[len(checkpoint.MAGIC)] = checkpoint.VERSION + 1
    for data, message in [
        (content, "newer.*Upgrade"),
        (b"\x80\x04a pickle", "not a checkpoint"),
        (VERSION_1.read_bytes(), r"use Doc2Vec.load"),
    ]:
        path.write_bytes(data)
        with pytest.raises(engine.CheckpointError, match=message):
            engine.Word2Vec.load(path)


def test_an_array_that_is_not_plain_numbers_is_never_loaded(tmp_path):
    arrays = {"kv.vectors": np.zeros((1, 1), "V8")}
    checkpoint.write(
        tmp_path / "model", checkpoint.Snapshot("KeyedVectors", {"kv.keys": 1}, arrays)
    )
    with pytest.raises(engine.CheckpointError, match="unknown type"):
        engine.KeyedVectors.load(tmp_path / "model")


@pytest.mark.parametrize("mode", ["c", "r", None])
@pytest.mark.parametrize("kind", [engine.Word2Vec, engine.Doc2Vec, engine.LsiModel])
def test_a_model_can_be_saved_before_it_has_seen_anything(kind, mode, tmp_path):
    kind(seed=7).save(tmp_path / "model")
    assert kind.load(tmp_path / "model", mmap=mode).seed == 7


def test_callbacks_given_before_the_corpus_run_with_it(sentences, tmp_path):
    model = engine.Word2Vec(callbacks=[SaveEachBatch(tmp_path)], **SMALL)
    model.build_vocab(sentences[:100])
    model.train(sentences[:100])
    assert sorted(os.listdir(tmp_path)) == ["0.ckpt", "1.ckpt"]
