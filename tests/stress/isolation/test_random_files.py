"""Whatever a trial does to files, it sees what the job alone would, and the tree stays as it is."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
NOBODY = 65534
# It may read all, since this Python may lie in root's home. It writes only what is its own.
AS_NOBODY = [
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]
NO_NAMESPACES = [sys.executable, PROGRAMS / "without.py", "272,308,165"]  # unshare, setns, mount
SEEDS = int(os.environ.get("REPRO_TEST_SEEDS", "2"))


def plant(folder, pick, depth=3):
    folder.mkdir()
    for name in pick.sample("abcde", 4):
        kind = pick.random()
        if kind < 0.5 and depth:
            plant(folder / name, pick, depth - 1)
        elif kind < 0.9:
            (folder / name).write_text(f"the user's {pick.randrange(1000)}\n")
            (folder / name).chmod(pick.choice([0o644, 0o644, 0o444]))
        else:
            (folder / name).symlink_to(pick.choice("abcde"))


@pytest.fixture
def home():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).resolve()


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("namespaces", ["allowed", "forbidden"])
@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_random_operations(home, snapshot, user, namespaces, seed):
    seed = random.Random(f"{user} {namespaces} {seed}").randrange(10**6)
    tree, log = home / "tree", home / "log"
    plant(tree, random.Random(seed))
    prefix = NO_NAMESPACES if namespaces == "forbidden" else []
    if user == "root" and os.geteuid():
        pytest.skip("needs root")
    if user == "ordinary" and not os.geteuid():
        if not shutil.which("setpriv"):
            pytest.skip("needs setpriv")
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", home], check=True)
        prefix = [*AS_NOBODY, *prefix]
    job = [sys.executable, PROGRAMS / "random_files.py", str(seed), "400", tree, log]
    job = ["sh", "-c", '"$@"; exit 1', "sh", *job]  # a failed trial keeps its writes
    repeat = [sys.executable, "-m", "repro", "repeat", "-n", "1", "--out", "out", "--"]
    before = snapshot(home)

    done = subprocess.run([*prefix, *repeat, *job], cwd=home, capture_output=True, text=True)

    assert snapshot(home) == before
    assert done.returncode == 1, done.stderr
    seen = (home / "out/trials/1/writes" / log.relative_to("/")).read_text()
    subprocess.run([*prefix, *job], cwd=home)
    assert seen.splitlines() == log.read_text().splitlines()
    assert snapshot(tree).items() - before.items()
