"""Failures beside a second object that fits as well, and is innocent.

One job runs many of these, each in a process of its own.
"""

import collections
import ctypes
import errno
import json
import multiprocessing
import operator
import os
import resource
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from mistakes import build


def rows_beside_bad_columns():
    scores, rows, columns = np.ones((10, 3)), np.arange(10), np.array([0, 5] * 5)
    return scores[rows, columns]


def integer_table():
    counts, picks = np.array([0, 3, 900]), np.array([1, 7])
    return np.take(counts, picks)


def reshaped_index():
    table, ids = np.ones((4, 2)), np.array([[1, 9]])
    return table[ids.ravel()]


def array_that_was_only_a_factor():
    features, weights, bias = np.ones((5, 3)), np.ones((3, 3)), np.ones(4)
    return features @ weights + bias


def beside(work, *arguments):
    threading.Thread(target=work, args=arguments, name=work.__name__, daemon=True).start()


def reset_hourly(counts, started):
    started.set()
    while True:
        time.sleep(3600)
        counts.clear()


def with_sleeper(counts):
    started = threading.Event()
    beside(reset_hourly, counts, started)
    started.wait()
    return counts


def loop_fills_its_defaultdict():
    counts = with_sleeper(collections.defaultdict(int, a=1))
    for key in counts:
        print(counts[key + "s"])


def loop_hands_its_dict_on():
    counts = with_sleeper({"a": 1})
    for key in counts:
        operator.setitem(counts, key + "s", 1)


def key_that_was_never_there():
    counts, key = with_sleeper({"a": 1}), "b"
    return counts[key]


def count_often(counts):
    while True:
        time.sleep(0.001)
        counts[len(counts)] = 1


def writer_beside_a_sleeper():
    counts = with_sleeper({"a": 1})
    for _ in counts:
        beside(count_often, counts)
        while len(counts) < 3:
            time.sleep(0.001)


def own_memory_error():
    raise MemoryError("the pool has no free slot")


def limit_that_had_room():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 55, 1 << 55))
    np.empty(1 << 50, "uint8")


def own_error_number():
    raise OSError(errno.EMFILE, "too many shards")


def missing_file_near_the_limit():
    resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
    while os.open(os.devnull, os.O_RDONLY) < 390:
        pass
    os.stat("absent")


def own_full_disk():
    raise OSError(errno.ENOSPC, "the replay buffer is full")


def bad_reply_beside_an_empty_file():
    Path("seen.json").touch()
    reply = "busy"
    with open("seen.json"):
        json.loads(reply)


def page_copied_to_a_missing_folder():
    Path("page.txt").write_text("<html>Results</html>")
    shutil.copy("page.txt", "absent/page.txt")


def batch_of_one():
    from torch import nn, ones
    from torch.utils.data import DataLoader

    whole = DataLoader(ones(8, 3), 4)
    ragged = DataLoader(ones(9, 3), 4)
    model = nn.Sequential(nn.BatchNorm1d(3))
    list(map(model, whole))
    for batch in ragged:
        model(batch)


def positions_beside_ids():
    import torch

    Path("site-packages").mkdir(exist_ok=True)
    Path("site-packages/encoder.py").write_text(
        "import torch\n"
        "def encode(ids, kinds):\n"
        "    positions = torch.arange(ids.shape[1])[None]\n"
        "    return torch.gather(kinds, dim=1, index=positions)\n"
    )
    sys.path.append(os.path.abspath("site-packages"))
    ids, kinds = torch.tensor([[0, 400] * 6]), torch.zeros(1, 8, dtype=torch.long)
    __import__("encoder").encode(ids, kinds)


def small_image_without_a_batch():
    import torch

    torch.nn.Conv2d(3, 4, 3)(torch.ones(3, 2, 2))


def mask_that_was_moved():
    import torch

    batch, mask = torch.ones(4, device="meta"), torch.ones(4)
    return batch * mask.to("meta") * torch.ones(4)


def check_that_names_no_array():
    Path("site-packages").mkdir(exist_ok=True)
    Path("site-packages/scorer.py").write_text(
        "class Scorer:\n"
        "    def score(self, guesses, truth, prior):\n"
        "        if guesses.shape != truth.shape:\n"
        "            raise ValueError('dimension mismatch')\n"
    )
    sys.path.append(os.path.abspath("site-packages"))
    guesses, truth, prior = np.ones(4), np.ones(5), np.ones(5)
    __import__("scorer").Scorer().score(guesses, truth, prior)


def _load_solver(*libraries):
    """Link a solver that needs `grid_refine` to these libraries, and load it."""
    source = "int grid_refine(); int solve() { return grid_refine(); }"
    build("./libsolver.so", source, "-Wl,--no-as-needed", *libraries, "-Wl,-rpath,$ORIGIN/new")
    ctypes.CDLL(os.path.abspath("libsolver.so"))


def _library(path, source):
    build(path, source, "-Wl,-soname," + os.path.basename(path))
    return path


def hidden_copy_beside_a_similar_name():
    ctypes.CDLL(_library("old/libgrid.so", "int size() { return 1; }"))
    _load_solver(
        _library("new/libplot.so", "int grid_refine_axes() { return 1; }"),
        _library("new/libgrid.so", "int grid_refine() { return 1; }"),
    )


def library_that_only_uses_a_similar_name():
    plot = "int grid_refined() __attribute__((weak)); int draw() { return grid_refined(); }"
    _load_solver(
        _library("new/libplot.so", plot),
        _library("new/libgrid.so", "int grid_size() { return 1; }"),
    )


def _limit_files_to_size_of(path):
    Path(path).write_bytes(bytes(5000))
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))


def source_as_large_as_the_limit():
    _limit_files_to_size_of("first.bin")
    with open("first.bin", "rb") as first, open("joined.bin", "wb") as joined:
        joined.seek(6000)
        os.sendfile(joined.fileno(), first.fileno(), 0, 5000)


def own_error_beside_a_size_limit():
    _limit_files_to_size_of("other.bin")
    raise OSError(errno.EFBIG, "the upload is too large")


def source_in_shared_memory():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as staged:
        source, full = staged.name, os.open("/dev/full", os.O_WRONLY)
        os.write(full, b"header" + Path(source).read_bytes())


def _load_weights(model, **saved):
    import torch

    model.load_state_dict({key.replace("__", "."): torch.ones(n) for key, n in saved.items()})


def weight_that_a_hook_resizes():
    import torch

    def stretch(state, prefix, *_):
        state[prefix + "weight"] = state[prefix + "weight"].repeat(2)

    model = torch.nn.ModuleDict({"positions": torch.nn.PReLU(8), "head": torch.nn.PReLU(3)})
    model["positions"]._register_load_state_dict_pre_hook(stretch)
    _load_weights(model, positions__weight=4, head__weight=2)


def one_layer_that_was_moved():
    import torch

    decoder = torch.nn.ModuleDict({"head": torch.nn.PReLU()})
    model = torch.nn.ModuleDict({"body": torch.nn.PReLU(), "decoder": decoder})
    _load_weights(model, body__weight=1, head__weight=1)


if __name__ == "__main__":
    if "batch_of_one" in sys.argv:  # PyTorch is loaded once for all that need it
        __import__("torch").set_num_threads(1)
    for name in sys.argv[1:]:
        process = multiprocessing.get_context("fork").Process(target=globals()[name])
        process.start()
        process.join()
