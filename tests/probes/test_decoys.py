"""A finding is `confirmed` only against the array, thread or process that the evidence ties."""

import platform

import pytest

KILL = {"stall": 0.5, "on_hang": "kill", "timeout": 30}


@pytest.mark.stress
@pytest.mark.parametrize("bystander", ["thread", "child"])
def test_a_dead_bystander_is_not_confirmed_as_a_pools_worker(run, scenario, bystander):
    report = run(scenario("decoys", f"dead_{bystander}_beside_a_stuck_pool"), **KILL)
    assert report.outcome == "hang"
    assert report.findings[0].confidence != "confirmed"


@pytest.mark.stress
def test_the_pools_own_worker_comes_before_an_earlier_death(run, scenario):
    first = run(scenario("decoys", "dead_thread_before_a_dead_worker"), **KILL).findings[0]
    assert (first.confidence, first.facts["death"]) == ("confirmed", "was ended by SIGKILL")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64's faults")
def test_a_large_array_is_not_blamed_for_an_index_into_another(run, scenario):
    (finding,) = run(scenario("decoys", "wild_index_that_looks_wrapped_in_a_large_array")).findings
    assert (finding.cause, finding.facts["array"]) == ("out-of-bounds", "weights")
