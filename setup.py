"""The compiled parts. Everything else about the package is in pyproject.toml."""

import os
import sys
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

# isort: split
# setuptools, imported above, provides distutils.
from distutils.ccompiler import new_compiler
from distutils.command.build_scripts import build_scripts
from distutils.sysconfig import customize_compiler

# A glibc before 2.36 can't read packed relocations, which some distributions make by default.
PLAIN_RELOCATIONS = "-Wl,-z,nopack-relative-relocs"
# A job's programs may use an older glibc than this machine's. Linking against libc.so would tie
# each function to its version here, so libc comes in through the two libraries that held dlsym and
# the threads until 2.34. A function with no version binds to the oldest that the program's has.
ANY_GLIBC = [
    "-nodefaultlibs",
    "-Wl,--no-as-needed",
    *("-l:libdl.so.2", "-l:libpthread.so.0", "-l:libc_nonshared.a", "-lgcc"),
    PLAIN_RELOCATIONS,
]


def preloaded(name: str) -> Extension:
    """A library for LD_PRELOAD: built like an extension, but with no use of libpython."""
    return Extension(
        f"probes._{name}",
        sources=sorted(glob(f"probes/native/{name}/*.c")),
        depends=["probes/native/old_glibc.h", *sorted(glob(f"probes/native/{name}/*.h"))],
        extra_compile_args=["-std=gnu11", "-Wextra", "-fvisibility=hidden", "-fexceptions"],
        # Bound at load: a signal handler must never enter the dynamic linker.
        extra_link_args=["-Wl,-z,now", *ANY_GLIBC],
    )


def loader(name: str) -> Extension:
    """What brings a preloaded library into a program, but only where that program uses glibc."""
    library = f"_{name}{sysconfig.get_config_var('EXT_SUFFIX')}"
    return Extension(
        f"probes._{name}_loader",
        sources=["probes/native/loader.c"],
        # On Arm, the stack protector would tie it to glibc's own dynamic loader.
        extra_compile_args=["-std=gnu11", "-Wextra", "-fno-stack-protector"],
        extra_link_args=[f"-Wl,--auxiliary=$ORIGIN/{library}", PLAIN_RELOCATIONS],
    )


def probe_libraries() -> list[Extension]:
    if sys.platform != "linux":
        return []
    libraries = [preloaded(folder.split("/")[-2]) for folder in sorted(glob("probes/native/*/"))]
    return [*libraries, *map(loader, ("preload", "guard", "redirect", "trial"))]


def kernel(build: str) -> Extension:
    """One build of the engine's kernel. Vector code is chosen at run time: no -march here."""
    flags = ["-O3", "-g1", "-fwrapv", "-ffp-contract=fast"]
    sanitizers = []
    if os.environ.get("ENGINE_SANITIZE"):
        sanitizers = ["-fsanitize=address,undefined"]
        # Last, because -fwrapv, here and in Python's own flags, hides signed overflow from UBSan.
        flags += ["-O1", "-fno-omit-frame-pointer", "-fstrict-overflow", "-fno-wrapv"]
    return Extension(
        f"engine._{build}",
        sources=[f"engine/_{build}.pyx"],
        depends=sorted(glob("engine/native/*.h")),
        include_dirs=["engine/native"],
        libraries=["m"],
        extra_compile_args=flags + sanitizers,
        extra_link_args=sanitizers,
    )


def engine_kernels() -> list[Extension]:
    if sys.platform != "linux":
        return []
    return cythonize([kernel("release"), kernel("debug")], build_dir="build/cython", quiet=True)


class BuildLauncher(build_scripts):
    """Compile the `repro` command, where scripts would be copied."""

    def run(self) -> None:
        compiler = new_compiler()
        customize_compiler(compiler)
        scratch = self.get_finalized_command("build").build_temp
        objects = compiler.compile(self.scripts, scratch, extra_postargs=["-std=gnu11", "-Wextra"])
        compiler.link_executable(objects, "repro", self.build_dir)


# Elsewhere there is nothing to launch: the script only says that it needs Linux.
script = "repro-main" if sys.platform == "linux" else "repro"
setup(
    ext_modules=probe_libraries() + engine_kernels(),
    scripts=["repro/launcher.c"] if sys.platform == "linux" else [],
    entry_points={"console_scripts": [f"{script} = repro.__main__:main"]},
    cmdclass={"build_scripts": BuildLauncher},
)
