"""Run a case's arms, each as an ordinary watched trial, and hold each to what it declares."""

import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from probes.api import Report, WatchOptions, load_report
from probes.store.folder import claim
from probes.support.errors import CannotRunHere
from probes.support.units import parse_size, size
from repro.cases.expectations import Run
from repro.cases.model import Arm, Case
from stress.environments import HARNESS_PYTHON, Spec, provision
from stress.environments.spec import requirement
from stress.matrix import Job
from stress.results import ArmVerdict, CaseResult, Checked
from stress.running import Trial, perform
from stress.running.workers import usable_memory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArmResult:
    arm: Arm
    report: Report
    checks: list[Checked]

    @property
    def as_declared(self) -> bool:
        return all(check.holds for check in self.checks)


def run_arms(arms: Sequence[Arm], out: Path) -> Iterator[ArmResult]:
    """Each arm's evidence goes into `out/<arm>`. Nothing starts unless every arm can run here."""
    trials = [_trial(arm, _needs(arm) if arm.python or arm.pins else None) for arm in arms]
    claim(out)
    for trial in trials:
        if trial.needs:
            provision(trial.needs)
    for arm, trial in zip(arms, trials, strict=True):
        log.info("Running the %s arm", arm.name)
        # An arm is an ordinary run in an empty folder, so a case needs no kernel that can isolate.
        perform(replace(trial.capped(usable_memory()), isolation=None), out / arm.name)
        report = load_report(out / arm.name)
        yield ArmResult(arm, report, arm.expect.judge(report))


def verdicts(case: Case, command: list[str], results: Sequence[ArmResult]) -> CaseResult:
    arms = [
        ArmVerdict(
            name=result.arm.name,
            outcome=result.report.outcome,
            expected=result.arm.expect.label,
            as_declared=result.as_declared,
            checks=result.checks,
            measured=Run(result.report).measured,
        )
        for result in results
    ]
    return CaseResult(
        command=command, case=case.name, summary=case.summary, caveat=case.caveat, arms=arms
    )


def as_matrix_job(arm: Arm) -> Job:
    def shortfalls(report: Report) -> list[str]:
        return [f"Expected that {check}." for check in arm.expect.judge(report) if not check.holds]

    return Job(_trial(arm, _needs(arm)), arm.expect.label, shortfalls)


def _needs(arm: Arm) -> Spec:
    pins = tuple(requirement(pin, Path(arm.script).parent) for pin in arm.pins)
    return Spec(python=arm.python or HARNESS_PYTHON, requirements=pins, borrow=arm.engine)


def _trial(arm: Arm, needs: Spec | None) -> Trial:
    cap = parse_size(str(arm.max_memory)) if arm.max_memory else None
    if cap and cap > (free := usable_memory()):
        raise CannotRunHere(
            f"The {arm.name} arm needs {size(cap)} of memory, and {size(free)} can be spared here: "
            "free some, or leave out --full"
        )
    options = WatchOptions(
        stall=arm.stall, on_hang="kill", timeout=arm.timeout, max_memory=cap, memray=arm.memray
    )
    return Trial(
        name=arm.name,
        command=("python" if needs else sys.executable, arm.script, *map(str, arm.args)),
        options=options,
        variables=tuple((name, str(value)) for name, value in arm.env.items()),
        needs=needs,
    )
