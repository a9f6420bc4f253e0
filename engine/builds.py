"""Choosing a build of the kernel, and a vector path within it."""

import importlib
import os
from dataclasses import dataclass
from types import ModuleType

BUILDS = ("release", "debug")


@dataclass(frozen=True)
class Build:
    name: str
    simd: str

    @property
    def kernel(self) -> ModuleType:
        """The compiled module. _release.pyi describes both."""
        return load_kernel(self.name)


def choose(name: str | None = None) -> Build:
    """The build called `name`, else the one that ENGINE_BUILD names, else the release build."""
    source = "ENGINE_BUILD" if name is None else "build"
    if name is None:
        name = os.environ.get("ENGINE_BUILD") or "release"
    if name not in BUILDS:
        raise ValueError(f"{source} must be 'release' or 'debug', not {name!r}")
    paths = load_kernel(name).simd_paths()
    simd = os.environ.get("ENGINE_SIMD") or paths[-1]
    if simd not in paths:
        raise ValueError(f"ENGINE_SIMD is {simd!r}, but this processor runs {', '.join(paths)}")
    return Build(name, simd)


def load_kernel(name: str) -> ModuleType:
    module = f"engine._{name}"
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise ImportError(
            "The engine's kernel is not compiled for this Python. "
            "Run `pip install .` in the checkout, on Linux with a C compiler."
        ) from error
