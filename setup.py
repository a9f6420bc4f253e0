"""The compiled parts. Everything else about the package is in pyproject.toml."""

import sys
from glob import glob

from setuptools import Extension, setup


def preloaded(name: str) -> Extension:
    """A library for LD_PRELOAD: built like an extension, but with no use of libpython."""
    return Extension(
        f"probes._{name}",
        sources=sorted(glob(f"probes/native/{name}/*.c")),
        depends=sorted(glob(f"probes/native/{name}/*.h")),
        libraries=["dl", "pthread"],
        extra_compile_args=["-std=gnu11", "-Wextra", "-fvisibility=hidden", "-fexceptions"],
        # Bound at load: a signal handler must never enter the dynamic linker.
        extra_link_args=["-Wl,-z,now"],
    )


def probe_libraries() -> list[Extension]:
    if sys.platform != "linux":
        return []
    return [preloaded(folder.split("/")[-2]) for folder in sorted(glob("probes/native/*/"))]


setup(ext_modules=probe_libraries())
