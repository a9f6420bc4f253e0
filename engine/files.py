"""Opening files as people save them, and writing them so that a failure loses nothing."""

import codecs
import contextlib
import fcntl
import glob
import gzip
import importlib
import io
import os
import secrets
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from engine.errors import CorpusError

StrPath = str | os.PathLike[str]

# By content, since names lie. bzip2's three letters could begin a text, so its block mark counts.
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\x00": "lzma",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
_ARCHIVES = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}
# UTF-32 first: its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextlib.contextmanager
def open_bytes(path: StrPath) -> Iterator[IO[bytes]]:
    """The file's content, decompressed."""
    if stat.S_ISFIFO(os.stat(path).st_mode):
        raise CorpusError(f"{path} is a pipe, which can be read only once. Save it to a file.")
    with open(path, "rb") as file:
        start = file.peek(16)
        for magic, kind in _ARCHIVES.items():
            if start.startswith(magic):
                raise CorpusError(f"{path} is {kind}. Unpack it, or use gzip, bzip2 or xz.")
        name = next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), "")
        if not name:
            yield file
            return
        codec = importlib.import_module(name)  # Some Pythons are built without bz2 or lzma.
        try:
            with codec.open(file) as content:
                yield content
        except (EOFError, OSError, zlib.error, getattr(codec, "LZMAError", OSError)) as error:
            raise CorpusError(
                f"{path} is a damaged or incomplete {name} file ({error}). Copy it again."
            ) from error


@contextlib.contextmanager
def open_text(path: StrPath) -> Iterator[IO[str]]:
    """The file's text, with any line ending as "\\n". Bytes that aren't UTF-8 become surrogates."""
    with open_bytes(path) as file:
        start = file.read(4)
        file.seek(0)
        marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if start.startswith(mark))
        encoding = next(marked, "utf-8-sig")
        try:
            with io.TextIOWrapper(file, encoding, errors="surrogateescape") as text:
                yield text
        except UnicodeDecodeError as error:
            raise CorpusError(
                f"{path} begins as {encoding} but doesn't go on so ({error.reason}). "
                "Save it again as UTF-8."
            ) from error


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path`, whole and on disk, only if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: create the folder {target.parent} first.")
    # Shortened, so that the draft of the longest legal name is legal too.
    stem = f".{target.name[:50]}"
    _remove_abandoned_drafts(target.parent, stem)
    draft, file = _new_draft(target.parent, stem)
    try:
        with file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextlib.contextmanager
def replacing_compressed(path: StrPath) -> Iterator[IO[bytes]]:
    """Like `replacing`, through gzip if the name ends in .gz."""
    with replacing(path) as file:
        if not os.fspath(path).endswith(".gz"):
            yield file
            return
        with gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed:
            yield cast(IO[Any], compressed)


def _new_draft(folder: Path, stem: str) -> tuple[Path, IO[bytes]]:
    """A new file, locked for as long as its writer lives."""
    while True:
        draft = folder / f"{stem}.{secrets.token_hex(8)}.draft"
        file = draft.open("xb")
        with contextlib.suppress(OSError):  # Where nobody can lock, nobody removes drafts.
            fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():  # Until it was locked, another writer could take it for abandoned.
            return draft, file
        file.close()


def _remove_abandoned_drafts(folder: Path, stem: str) -> None:
    """A killed writer leaves its draft behind, and a job that is often killed fills the disk."""
    for draft in folder.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 16}.draft"):
        with contextlib.suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
