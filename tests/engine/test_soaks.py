"""Long runs of the sound engine. With any ENGINE_DEFECT in the environment, one of them fails."""

import json

import numpy as np
import pytest
import scipy.linalg

import engine

pytestmark = pytest.mark.stress


def test_saves_under_14_workers(run, build):
    result = json.loads(run("save_each_batch", 14, 8, ENGINE_BUILD=build).stdout)
    assert result["saves"] == result["loaded"] > 200
    assert result["shapes"] == [[499, 32]]


@pytest.mark.parametrize("width", [300, 4096, 6000])
@pytest.mark.parametrize("limit", [2**29, 2**31, 2**32], ids=["2^31 bytes", "2^31", "2^32"])
def test_rows_around_a_limit(run, build, limit, width):
    first = limit // width - 20
    job = run("huge_table", first + 40, width, first, *range(30), ENGINE_BUILD=build)
    result = json.loads(job.stdout)
    assert result["trained"] == list(range(first, first + 40))
    assert result["written"] == [], "a wrapped offset lands in the first rows"
    assert result["peak_mb"] < 300


def test_repeated_qr():
    rng = np.random.default_rng(0)
    for _ in range(60):
        matrix = rng.normal(size=(rng.integers(200, 3000), rng.integers(1, 120)))
        q, r = engine.qr(matrix)
        # Not `@`, which would wake numpy's own BLAS threads to compete with scipy's.
        assert np.abs(engine.linalg.multiply(q, r) - matrix).max() < 1e-11
        assert np.abs(engine.linalg.multiply(q.T, q) - np.eye(len(r))).max() < 1e-12


@pytest.mark.parametrize("workers", [1, 3])
def test_a_thousand_merges_do_not_drift(workers):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 12)) @ rng.normal(size=(12, 5000))
    projection = engine.LsiModel(matrix, 12, chunksize=5, workers=workers).projection
    np.testing.assert_allclose(projection.s, scipy.linalg.svdvals(matrix)[:12], rtol=1e-9)
    np.testing.assert_allclose(projection.u.T @ projection.u, np.eye(12), atol=1e-9)


def test_lsi_workers_stay_flat(run, build):
    assert float(run("lsi_rounds", 80, ENGINE_BUILD=build).stdout) < 0.1


def test_loading_vectors_stays_within_its_budget(run, build):
    assert float(run("reload", 60, ENGINE_BUILD=build).stdout) < 4


def test_load_train_and_save_stay_within_their_budget(run, build):
    assert float(run("train_and_reload", 30, ENGINE_BUILD=build).stdout) < 4
