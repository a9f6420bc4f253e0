"""Each defect really fails, in a process of its own. The other files show the engine without."""

import json
import signal

import pytest

PAST_INT32 = (400_000, 6000, 357_914)
PAST_UINT32 = (720_000, 6000, 719_960)


def test_a_signed_offset_is_a_segfault(run):
    options = {"ENGINE_DEFECT": "int32-offset", "ENGINE_BUILD": "release"}
    crash = run(
        "huge_table", *PAST_INT32, status=-signal.SIGSEGV, PYTHONFAULTHANDLER="1", **options
    )
    assert "in train_batch" in crash.stderr


def test_a_signed_offset_is_harmless_up_to_the_last_row_that_fits(run):
    result = run("huge_table", 357_914, 6000, 357_874, ENGINE_DEFECT="int32-offset")
    assert json.loads(result.stdout)["trained"][-1] == 357_913


def test_an_unsigned_offset_exits_0_with_other_rows_overwritten(run):
    options = {"ENGINE_DEFECT": "uint32-offset", "ENGINE_BUILD": "release"}
    result = json.loads(run("huge_table", *PAST_UINT32, 4171, 719_999, **options).stdout)
    assert result["trained"] == [] and result["written"] == [4171]


@pytest.mark.parametrize(
    ("defect", "shape", "arithmetic"),
    [
        ("int32-offset", PAST_INT32, "row 357,914 x width 6,000 = 2,147,484,000"),
        ("uint32-offset", PAST_UINT32, "row 719,960 x width 6,000 = 4,319,760,000"),
    ],
)
def test_the_debug_build_raises_instead(run, defect, shape, arithmetic):
    result = run("huge_table", *shape, status=1, ENGINE_DEFECT=defect, ENGINE_BUILD="debug")
    assert f"RowAccessError: dv.vectors ({shape[0]:,} x 6,000): {arithmetic}" in result.stderr


def test_an_unsafe_save_leaves_the_main_thread_waiting_for_dead_workers(run):
    result = run("waiting_for_the_dead", status=3, ENGINE_DEFECT="unsafe-save")
    assert result.stdout == "AttributeError\n"


def test_a_leaked_reference_costs_a_projection_a_round(run):
    growth = float(run("lsi_rounds", 30, ENGINE_DEFECT="leaked-reference").stdout)
    assert growth == pytest.approx(1, abs=0.15)


def test_the_registry_keeps_every_table(run):
    assert float(run("reload", 12, ENGINE_DEFECT="vector-registry").stdout) >= 12


def test_an_unknown_defect_is_refused(run):
    assert "Choose from int32-offset" in run("reload", 0, status=1, ENGINE_DEFECT="typo").stderr
