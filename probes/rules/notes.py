"""Remarks that are worth making and are no finding."""

from probes.evidence import Evidence
from probes.remedies import AGENT_MISSING
from probes.report import Finding, Outcome, Unavailable
from probes.rules import errors
from probes.rules.claims import capital, process_name, signal_name
from probes.rules.places import Places

_MOST_OF_A_KIND = 5


def remarks(
    evidence: Evidence, outcome: Outcome, findings: list[Finding], places: Places
) -> list[str]:
    finish, root = evidence.finish, evidence.run.pid
    notes = []
    if finish is None and not evidence.run.attached:
        notes.append("The end of the job was not recorded: it still runs, or repro was killed.")
    if finish and outcome == "error" and not findings:
        notes.append(f"The job chose to exit with status {finish.status}; no exception was seen.")
    if finish and outcome == "crash" and finish.status == 0:
        notes.append("The job exited with status 0, although one of its processes crashed.")

    explained = {(each.facts.get("pid"), each.facts.get("exception")) for each in findings}
    others = {
        (errors.headline(each.chain[0]), places.line(each.chain[0].frames)): each
        for each in reversed(evidence.uncaught)
        if errors.is_failure(each) and (each.process.pid, each.chain[0].type) not in explained
    }
    for (headline, line), uncaught in list(others.items())[::-1][:_MOST_OF_A_KIND]:
        who = (
            process_name(uncaught.process, root)
            if uncaught.ends_process
            else f"thread {uncaught.thread}"
        )
        notes.append(f"{capital(who)} ended at {line} with {headline}")

    if outcome in ("ok", "growth"):
        killed = [each for each in evidence.endings if each.signal and not each.sender]
        notes += [
            f"{capital(process_name(each.process, root))} was ended by {signal_name(each.signal)}, "
            "and the job went on."
            for each in killed[:_MOST_OF_A_KIND]
        ]
    return notes


def losses(evidence: Evidence, findings: list[Finding]) -> list[Unavailable]:
    lost = list(evidence.unavailable)
    processes = [each.process for each in evidence.crashes if any(t.python for t in each.threads)]
    if AGENT_MISSING not in lost and any(not process.python for process in processes):
        lost.append(AGENT_MISSING)
    return lost
