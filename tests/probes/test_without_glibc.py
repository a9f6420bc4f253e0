"""A program on musl, or a static one, runs as it does alone, and the report says what was lost."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from probes.collect.linux.programs import is_static
from probes.store import folder
from probes.watch import inject

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int count, char **words) {
    char *block = malloc(1 << 22);
    printf("read %c\n", block[0] = getchar());
    fflush(stdout);
    fputs("warning\n", stderr);
    if (words[1][0] == 'c') return *(volatile int *)words[count];
    if (words[1][0] == 'w') while (clock() < CLOCKS_PER_SEC * 3 / 2) {}
    free(block);
    return 7;
}
"""
COMPILERS = {"musl": ["musl-gcc"], "static": ["cc", "-static"]}
REASONS = {"musl": "solver uses musl", "static": "solver is linked statically"}


@pytest.fixture
def build(tmp_path):
    def compile_solver(kind):
        if not shutil.which(COMPILERS[kind][0]):
            pytest.skip("needs musl-gcc, which Debian has in musl-tools")
        (tmp_path / "solver.c").write_text(SOURCE)
        subprocess.run([*COMPILERS[kind], "solver.c", "-o", "solver"], cwd=tmp_path, check=True)

    return compile_solver


def only_loss(report):
    (loss,) = report.unavailable
    assert loss.probe == "crash capture"
    return loss.reason


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("musl", ["--", "./solver", "exit"]),
        ("musl", ["--guard", "--", "sh", "-c", "./solver exit; exit $?"]),
        ("static", ["--", "./solver", "exit"]),
        ("static", ["--", "sh", "-c", "./solver work; exit $?"]),
    ],
)
def test_it_keeps_its_input_output_and_status(build, repro, tmp_path, kind, words):
    build(kind)
    result = repro("run", "--out", "out", "--timeout", "60", *words, input="x")
    assert (result.returncode, result.stdout) == (7, "read x\n")
    assert result.stderr.startswith("warning\n")
    assert only_loss(folder.read_report(tmp_path / "out")).startswith(REASONS[kind])


@pytest.mark.parametrize("kind", COMPILERS)
def test_its_crash_shows_as_the_symptom(build, run, kind):
    build(kind)
    report = run(["./solver", "crash"])
    assert (report.status, report.findings[0].cause) == (139, "native-crash")
    assert only_loss(report).startswith(REASONS[kind])


def test_a_python_that_musl_starts_has_every_probe(run, tmp_path):
    if not shutil.which("musl-gcc"):
        pytest.skip("needs musl-gcc, which Debian has in musl-tools")
    source = "#include <unistd.h>\nint main(int n, char **w) { return execv(w[1], w + 1); }"
    (tmp_path / "launch.c").write_text(source)
    subprocess.run(["musl-gcc", "launch.c", "-o", "launch"], cwd=tmp_path, check=True)
    report = run(["./launch", sys.executable, "-c", "import ctypes; ctypes.string_at(0)"])
    assert report.findings[0].cause == "null-pointer"


def test_what_is_not_static(tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n" + "true\n" * 20)
    (tmp_path / "cut").write_bytes(Path(sys.executable).read_bytes()[:64])
    maps = Path("/proc/self/maps").read_text().split()
    loader = next(word for word in maps if os.path.basename(word).startswith("ld-"))
    for path in (sys.executable, loader, tmp_path / "script", tmp_path / "cut", tmp_path / "gone"):
        assert not is_static(str(path)), path


@pytest.mark.parametrize("name", ["preload", "guard"])
def test_our_libraries_ask_for_nothing_of_a_later_glibc(name):
    with inject.library(name).open("rb") as file:
        library = ELFFile(file)
        symbols = {symbol.name for symbol in library.get_section_by_name(".dynsym").iter_symbols()}
        needs = library.get_section_by_name(".gnu.version_r")
        versions = [each.name for _, row in needs.iter_versions() for each in row] if needs else []
    assert not [version for version in versions if version.startswith("GLIBC_2.3")]
    assert not [symbol for symbol in symbols if symbol == "fstat" or "isoc23" in symbol]


@pytest.mark.stress
@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs x86-64's loader")
def test_a_program_on_an_old_glibc_runs_and_is_watched(run, tmp_path):
    create = ["micromamba", "create", "-qy", "-p", tmp_path / "old", "--override-channels"]
    subprocess.run([*create, "-c", "conda-forge", "sysroot_linux-64=2.17"], check=True)
    root = tmp_path / "old/x86_64-conda-linux-gnu/sysroot"
    loader = [f"{root}/lib64/ld-linux-x86-64.so.2", "--library-path", f"{root}/lib64"]
    report = run([*loader, f"{root}/usr/bin/getconf", "GNU_LIBC_VERSION"], guard_above=1024)
    assert report.status == 0
    (tmp_path / "crash.c").write_text("void _start(void) { *(volatile int *)0 = 0; }")
    subprocess.run(["cc", "-nostdlib", "-pie", "crash.c", "-o", "crash"], cwd=tmp_path, check=True)
    assert run([*loader, "./crash"]).findings[0].cause == "null-pointer"
