"""Tell the job's own code from its libraries', and rank lines by their use to its owner."""

import os
import re
from collections.abc import Iterable

from probes.evidence import Run
from probes.evidence.process import Frame, NativeFrame
from probes.report import Place

_INSTALLED = re.compile(r"-packages/|/lib(64)?/python\d[\d.]*t?/|^<(?!string>|stdin>)|^[^/<]")
_BLAS = re.compile(r"blas|lapack|libmkl|libblis|atlas|libgfortran")
_SYSTEM = re.compile(r"/(libc|libm|libpthread|libgcc_s|libstdc\+\+|libffi|ld-linux)[-.][^/]*$")
_INTERPRETER = re.compile(r"/(lib)?python[\d.]*[mt]?(\.so[\d.]*)?$|/lib-dynload/")

OWN, NEARBY, LIBRARY = range(3)


class Places:
    def __init__(self, run: Run) -> None:
        scripts = [word for word in run.command if word.endswith(".py") and " " not in word]
        self._scripts = [os.path.normpath(os.path.join(run.directory, each)) for each in scripts]
        folders = (run.directory, *map(os.path.dirname, self._scripts))
        self._folders = tuple(os.path.join(folder, "") for folder in folders)

    def tier(self, file: str) -> int:
        """OWN is the script and what lies beside it. NEARBY is other code that is not installed."""
        if file in self._scripts:
            return OWN
        if _INSTALLED.search(file):
            return LIBRARY
        return OWN if file.startswith(self._folders) else NEARBY

    def ranked(self, *stacks: Iterable[Frame], related: Iterable[Place] = ()) -> list[Place]:
        """The job's own line in the first stack that has one, then the related lines, then the
        rest of its own, and last the innermost few of its libraries'."""
        places = [frame.place for stack in stacks for frame in stack]
        places.sort(key=lambda place: self.tier(place.file))
        own = [place for place in places if self.tier(place.file) != LIBRARY]
        beside = [place for place in related if self.tier(place.file) != LIBRARY]
        return [*own[:1], *beside, *own[1:6], *places[len(own) :][:3]]

    def has_own(self, frames: Iterable[Frame]) -> bool:
        return any(self.tier(frame.file) != LIBRARY for frame in frames)

    def line(self, frames: Iterable[Frame]) -> str:
        """The most useful line of a stack, as "train.py:12"."""
        return next(map(short, self.ranked(frames)), "a line that is not known")


def short(place: Place | Frame) -> str:
    return f"{os.path.basename(place.file)}:{place.line}"


def is_blas(library: str) -> bool:
    return bool(_BLAS.search(os.path.basename(library)))


def is_system(library: str) -> bool:
    return bool(_SYSTEM.search(library))


def is_interpreter(library: str) -> bool:
    return bool(_INTERPRETER.search(library))


def library_name(path: str) -> str:
    """An extension module's dotted name, or a library's name without its version and hash."""
    if not path.startswith("/"):
        return "code that was compiled at run time"
    folder, name = os.path.split(path.removesuffix(" (deleted)"))
    stem = re.split(r"\.(?:cpython|abi3|so)\b|-r?[0-9a-f.]{5,}|-r0", name)[0]
    if not re.search(r"\.(cpython|abi3)", name) or folder.endswith("lib-dynload"):
        return stem
    package = (
        (folder + "/").rpartition("-packages/")[2]
        if "-packages" in folder
        else os.path.basename(folder)
    )
    return ".".join(filter(None, [*package.split("/"), stem]))


def native_name(frame: NativeFrame) -> str:
    library = library_name(frame.library)
    return library if frame.symbol in ("", "???") else f"{frame.symbol} in {library}"
