"""The benchmark's inputs, made once from Debian's dict-gcide (Webster's 1913 dictionary)."""

import collections
import gzip
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import io, sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import threadpool_limits

DICTIONARY = "usr/share/dictd/gcide.dict.dz"
MIN_COUNT = 5


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        print(f"making {path.name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"draft-{path.name}")
        make(draft)
        draft.replace(path)
    return path


def text(folder: Path) -> Path:
    """A paragraph a line, in lower-case letters: 5.4 million words."""

    def make(path: Path) -> None:
        with path.open("wb") as file:
            for paragraph in re.split(rb"\n\s*\n", _dictionary().lower()):
                if words := re.findall(rb"[a-z]+", paragraph):
                    file.write(b" ".join(words) + b"\n")

    return cached(folder / "gcide.txt", make)


def repeated(folder: Path, times: int) -> Path:
    def make(path: Path) -> None:
        content = text(folder).read_bytes()
        with path.open("wb") as file:
            for _ in range(times):
                file.write(content)

    return cached(folder / f"gcide-x{times}.txt", make)


def matrix(folder: Path) -> Path:
    """The same paragraphs as unit-length TF-IDF rows, in Matrix Market format."""

    def make(path: Path) -> None:
        lines = text(folder).read_text().splitlines()
        counts = collections.Counter(word for line in lines for word in line.split())
        kept = (word for word, count in counts.items() if count >= MIN_COUNT)
        terms = {word: number for number, word in enumerate(kept)}
        rows = [[terms[word] for word in line.split() if word in terms] for line in lines]
        starts = np.cumsum([0, *map(len, rows)])
        columns = np.array([term for row in rows for term in row])
        table = sparse.csr_array((np.ones(len(columns)), columns, starts))
        table.sum_duplicates()
        table.data *= np.log(len(rows) / np.bincount(table.indices))[table.indices]
        table.data /= np.repeat(np.sqrt((table * table).sum(axis=1)), np.diff(table.indptr))
        io.mmwrite(path, table, precision=8)

    return cached(folder / "gcide.mtx", make)


def exact_singular_values(folder: Path, count: int) -> list[float]:
    """By Lanczos iteration on the whole matrix, to convergence."""

    def make(path: Path) -> None:
        table = sparse.csr_array(io.mmread(matrix(folder)))
        gram = LinearOperator((table.shape[1],) * 2, lambda v: table.T @ (table @ v), dtype=float)
        with threadpool_limits(1):  # The products are sparse, so more threads would only spin.
            squares = eigsh(gram, count, tol=1e-8, return_eigenvectors=False)
        np.save(path, np.sqrt(np.sort(squares)[::-1]))

    return list(np.load(cached(folder / f"gcide-singular-{count}.npy", make)))


def _dictionary() -> bytes:
    if (installed := Path("/", DICTIONARY)).exists():
        return gzip.decompress(installed.read_bytes())
    if not shutil.which("apt-get"):
        sys.exit(f"Install Debian's dict-gcide, or put its dictionary at /{DICTIONARY}.")
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run(["apt-get", "-qq", "download", "dict-gcide"], cwd=folder).returncode:
            sys.exit("Could not download dict-gcide. Run `apt-get update`, then try again.")
        subprocess.run(["dpkg-deb", "-x", *Path(folder).glob("*.deb"), folder], check=True)
        return gzip.decompress(Path(folder, DICTIONARY).read_bytes())
