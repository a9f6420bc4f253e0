import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from probes.diagnose import diagnose
from probes.evidence.growth import GrowthProbe, Limit, Orphans
from probes.evidence.process import Frame
from probes.store import folder
from probes.watch.stacks import MAX_THREADS

RATE = 1_000_000 / 0.025
stress = pytest.mark.stress


def recorded(name):
    return folder.read_evidence(Path(__file__).parent / "recorded" / name)


def verdicts(evidence):
    return [(finding.cause, finding.confidence) for finding in diagnose(evidence).findings]


@pytest.mark.parametrize(
    ("name", "layout", "cause", "holder"),
    [
        ("callback_history", "main", "retained-objects", "callbacks[1].history['outputs']"),
        ("cycles", "main", "reference-cycle", "Trial.callback"),
        ("leaked_reference", "main", "native-leak", "tobytes"),
        ("forked_readers", "main", "copy-on-write", "records"),
        pytest.param("registry", "spawn", "retained-objects", "REGISTRY", marks=stress),
        pytest.param("unbounded_cache", "thread", "retained-objects", "features", marks=stress),
        pytest.param("linked_snapshots", "fork", "retained-objects", "latest", marks=stress),
        pytest.param("load_then_leak", "main", "retained-objects", "outputs", marks=stress),
        pytest.param("leak_beside_results", "main", "retained-objects", "outputs", marks=stress),
        pytest.param("leak_into_holes", "main", "retained-objects", "outputs", marks=stress),
    ],
)
def test_the_holder_is_named(run, scenario, name, layout, cause, holder):
    job = scenario("leaks", name, layout)
    report = run(job)
    assert (report.outcome, report.status) == ("growth", 0)
    (finding,) = report.findings
    assert (finding.cause, job.is_blamed_by(finding)) == (cause, True)
    assert holder in finding.facts["holder"]


@stress
@pytest.mark.parametrize(
    ("name", "cause", "confidence", "holder"),
    [
        ("forked_readers_beside_a_larger_list", "copy-on-write", "confirmed", "records"),
        ("leak_beside_moved_items", "retained-objects", "confirmed", "outputs"),
        ("leak_beside_untouched_pages", "retained-objects", "likely", "outputs"),
    ],
)
def test_a_decoy_is_not_named(run, scenario, name, cause, confidence, holder):
    (finding,) = run(scenario("leaks", name)).findings
    assert (finding.cause, finding.confidence) == (cause, confidence)
    assert finding.facts["holder"].endswith(holder)


@stress
def test_an_older_and_larger_pool_is_not_the_thread_leak(run, scenario):
    (finding,) = run(scenario("leaks", "abandoned_threads_beside_a_larger_pool")).findings
    assert (finding.cause, finding.where[0].source.endswith("# here")) == ("thread-leak", True)


@stress
def test_garbage_that_is_collected_regularly_is_not_the_leak(run, scenario):
    (finding,) = run(scenario("leaks", "native_leak_beside_collected_cycles")).findings
    assert finding.cause in ("native-leak", "unexplained-growth")


def test_a_few_leaked_references_are_not_blamed_for_another_leak():
    evidence = recorded("unfreed_sessions")
    for probe in evidence.growth:
        probe.orphans = [Orphans("leaked-reference", "Handle", 500, 50_000, "Handle")]
    (finding,) = diagnose(evidence).findings
    assert finding.facts["holder"] is None


@stress
def test_growth_counts_though_its_workers_end_before_the_job(run, scenario):
    (finding,) = run(scenario("leaks", "registry", "fork")).findings
    evidence = run.evidence()
    samples = evidence.timeline.total
    end = samples[-1].time
    samples += [replace(samples[0], time=end * (1 + step / 100)) for step in range(1, 26)]
    assert [found.signature for found in diagnose(evidence).findings] == [finding.signature]


def test_a_native_leak_has_its_line_its_rate_and_a_capture(run, scenario):
    job = scenario("leaks", "unfreed_sessions")
    (finding,) = run(job).findings
    assert (finding.cause, job.is_blamed_by(finding)) == ("native-leak", True)
    assert finding.facts["rate"] == pytest.approx(RATE, rel=0.15)
    capture = run.out / finding.facts["capture"]
    subprocess.run([sys.executable, "-m", "memray", "flamegraph", "--leaks", capture], check=True)


@stress
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("unfreed_in_short_comprehensions", "native-leak"),
        ("unfreed_malloc", "native-leak"),
    ],
)
def test_memory_that_no_name_leads_to(run, scenario, name, cause):
    job = scenario("leaks", name)
    (finding,) = run(job).findings
    assert (finding.cause, job.is_blamed_by(finding)) == (cause, True)


@pytest.mark.parametrize(
    "name", ["results_that_are_used", pytest.param("one_long_list", marks=stress)]
)
def test_results_are_blamed_only_near_a_limit(run, scenario, name):
    report = run(scenario("leaks", name))
    assert (report.outcome, report.notes, report.unavailable) == ("ok", [], [])
    evidence = run.evidence()
    assert not evidence.warned_of_growth
    evidence.limits = [Limit("--max-memory", 500_000_000, "tree", 100_000_000)]
    assert verdicts(evidence) == [("retained-objects", "likely")]


@pytest.mark.parametrize(
    ("name", "is_leak"),
    [("load_then_leak", False), ("callback_history", True), ("summed_losses", True)],
)
def test_waste_is_a_leak_though_the_items_are_used(name, is_leak):
    evidence = recorded(name)
    for probe in evidence.growth:
        for holder in probe.holders:
            holder.used_at = Frame("train.py", 9, "<module>")
    assert bool(verdicts(evidence)) == is_leak


@pytest.mark.parametrize(
    ("function", "is_leak"), [("backend_compile_and_load", False), ("compile_wrapper", True)]
)
def test_a_compiler_at_work_is_no_leak(function, is_leak):
    evidence = recorded("unfreed_sessions")
    for probe in evidence.growth:
        for site in probe.sites:
            site.python.insert(0, Frame("/lib/site-packages/jit/core.py", 1, function))
    evidence.timeline.total = [
        replace(sample, low=sample.low // 2) for sample in evidence.timeline.total
    ]
    for probe in evidence.growth:
        probe.gained //= 2
    assert bool(verdicts(evidence)) == is_leak


@stress
def test_a_direct_malloc_is_found_though_no_stack_that_was_read_shows_its_file(run, scenario):
    job = scenario("leaks", "unfreed_malloc")
    (finding,) = run(
        "import leaks, threading\n"
        f"for _ in range({MAX_THREADS}):\n"
        "    threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "threading.Thread(target=leaks.unfreed_malloc).start()\n"
        "threading.enumerate()[-1].join()\n"
    ).findings
    assert (finding.cause, job.is_blamed_by(finding)) == ("native-leak", True)


@stress
def test_holes_are_told_from_a_leak_without_a_thorough_census(run, scenario):
    (finding,) = run(scenario("leaks", "holes_in_a_large_heap")).findings
    assert finding.cause == "unexplained-growth"
    assert "points to fragmentation" in " ".join(finding.evidence)
    assert not list(run.out.glob("*.bin"))


def test_threads_that_pile_up(run, scenario):
    job = scenario("leaks", "abandoned_threads")
    (finding,) = run(job).findings
    assert (finding.cause, job.is_blamed_by(finding)) == ("thread-leak", True)

    evidence = run.evidence()  # an examination that the job's end cut short takes nothing away
    evidence.growth.append(GrowthProbe(process=evidence.growth[0].process, time=evidence.end.time))
    assert diagnose(evidence).findings == [finding]


@stress
def test_without_memray_a_native_leak_is_not_guessed_at(run, scenario):
    (finding,) = run(scenario("leaks", "unfreed_sessions"), memray="off").findings
    assert finding.cause == "unexplained-growth"
    assert not list(run.out.glob("*.bin"))


@pytest.mark.parametrize(
    "name",
    [
        "filling_buffer",
        pytest.param("load_then_train", marks=stress),
        pytest.param("train_briefly", marks=stress),
        pytest.param("cache_that_fills_late", marks=stress),
        pytest.param("first_touch", marks=stress),
    ],
)
def test_bounded_growth_is_ok(run, scenario, name):
    report = run(scenario("leaks", name))
    assert (report.outcome, report.findings, report.notes) == ("ok", [], [])
    assert report.peak_memory > 100_000_000


@stress
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("one_native_call", "main"),
        ("one_native_call_with_the_gil", "main"),
        ("one_native_call_in_a_library", "thread"),
    ],
)
def test_the_working_memory_of_one_native_call_is_no_leak(run, scenario, name, layout):
    report = run(scenario("leaks", name, layout))
    assert (report.outcome, report.unavailable) == ("ok", [])
    assert report.peak_memory > 300_000_000


def test_the_warning_and_the_evidence_come_before_the_kill(start_repro, scenario, tmp_path):
    job = scenario("leaks", "until_killed")
    harness = start_repro("run", "--out", "out", "--max-memory", "450MB", "--", *job.command)
    warning = harness.stderr.readline()
    assert harness.poll() is None
    assert "a second" in warning and "--max-memory" in warning
    harness.communicate()
    report = folder.read_report(tmp_path / "out")
    assert (report.outcome, harness.returncode) == ("killed", 124)
    assert [finding.cause for finding in report.findings] == ["retained-objects", "out-of-memory"]
    assert job.is_blamed_by(report.findings[0])


def test_a_holder_with_a_line_that_adds_needs_no_memray():
    for name in ("callback_history", "train_briefly", "ring_buffer", "cache_that_fills_late"):
        probes = recorded(name).growth
        assert probes and not any(probe.capture for probe in probes), name


def test_a_census_that_ran_out_of_budget_proves_no_native_leak():
    evidence = recorded("unfreed_sessions")
    for probe in evidence.growth:
        probe.complete = False
    assert [cause for cause, _ in verdicts(evidence)] == ["unexplained-growth"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("callback_history", ".copy()"),
        ("summed_losses", "detach()"),
        ("load_then_leak", "bound it"),
    ],
)
def test_the_advice_fits_what_makes_the_weight(name, advice):
    (finding,) = diagnose(recorded(name)).findings
    assert advice in finding.advice


def test_tensors_that_are_themselves_the_weight_need_no_detaching():
    evidence = recorded("load_then_leak")
    for probe in evidence.growth:
        probe.top_holder.gained_graph_nodes = 100
    assert "detach" not in diagnose(evidence).findings[0].advice


def test_the_graph_of_the_step_in_hand_is_no_leak():
    evidence = recorded("summed_losses")
    for probe in evidence.growth:
        for holder in probe.holders:
            holder.gained_bytes = -holder.bytes
    assert "retained-objects" not in dict(verdicts(evidence))


def test_growth_is_confirmed_only_in_a_job_that_ran_to_its_end():
    evidence = recorded("callback_history")
    assert verdicts(evidence) == [("retained-objects", "confirmed")]
    evidence.end.reason, evidence.end.status = "timeout", 124
    assert verdicts(evidence)[1:] == [("retained-objects", "likely")]


def test_loading_is_blamed_for_an_error_only_if_memory_ran_out():
    evidence = recorded("load_then_raise")
    assert verdicts(evidence) == [("exception", "confirmed")]
    evidence.uncaught[0].chain[0].type = "MemoryError"
    assert [cause for cause, _ in verdicts(evidence)] == ["retained-objects", "out-of-memory"]


def test_a_bound_that_will_not_fit_is_to_be_lowered():
    evidence = recorded("filling_buffer")
    for probe in evidence.growth:
        probe.top_holder.capacity = 10**6
    evidence.limits = [Limit("--max-memory", 2 << 30, "tree", 1 << 30)]
    (finding,) = diagnose(evidence).findings
    assert "Lower its bound" in finding.advice


def test_our_own_pause_is_not_the_end_of_the_growth():
    evidence = recorded("callback_history")
    samples = evidence.timeline.total
    last = max(samples, key=lambda sample: sample.low)
    samples[samples.index(last) :] = [replace(last, time=last.time + n / 5) for n in range(9)]
    evidence.timeline.pauses = []
    assert verdicts(evidence) == []
    evidence.timeline.pauses = [(last.time, last.time + 1.6)]
    assert verdicts(evidence) == [("retained-objects", "likely")]


def test_a_holder_that_has_stopped_gaining_is_not_blamed():
    evidence = recorded("callback_history")
    last = evidence.growth[-1]
    evidence.growth.append(replace(last, time=last.time + last.seconds, holders=[]))
    assert [cause for cause, _ in verdicts(evidence)] == ["unexplained-growth"]


def test_a_census_across_the_end_of_a_native_call_does_not_speak_for_it():
    evidence = recorded("one_native_call")
    last = evidence.growth[-1]
    late = replace(last, time=last.time + 0.1, counted=True, complete=True, in_native_call=False)
    evidence.timeline.native_calls = []
    evidence.growth = [
        replace(last, in_native_call=True),
        replace(late, sites=[], heap_gained=-10 * last.gained),
    ]
    assert verdicts(evidence) == []
    evidence.growth[-1].heap_gained = last.gained
    assert verdicts(evidence) != []
