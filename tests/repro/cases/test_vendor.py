"""What holds on this session's BLAS vendor. `tox -e VENDOR` runs the stress suite on each."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from repro.cases import qr_hang
from stress.environments import VENDORS
from stress.environments.proof import prove, provider

TABLE = tomllib.loads(qr_hang.VENDOR_TABLE.read_text())


def test_the_table_has_every_trigger_and_vendor():
    (trigger,) = qr_hang.CASE.options
    assert {name: list(row) for name, row in TABLE.items()} == {
        name: list(VENDORS) for name in trigger.values
    }


@pytest.mark.stress
def test_the_vendor_serves_this_session(blas, record_testsuite_property):
    served = prove(blas, Path(sys.executable), os.environ)
    assert {entry["user"] for entry in served} == {"numpy", "scipy"}
    record_testsuite_property("provider", provider(served))


@pytest.mark.stress
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("trigger", TABLE)
def test_the_vendor_does_what_the_table_says(blas, trigger, tmp_path):
    command = [sys.executable, "-m", "repro", "matrix", "--blas", blas, "--out", tmp_path]
    status = subprocess.call([*command, "qr-hang", "--trigger", trigger])
    (cell,) = json.loads((tmp_path / "matrix.json").read_text())["cells"]
    assert cell["outcome"] == TABLE[trigger][blas]
    assert status == 0
