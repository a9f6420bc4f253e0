"""A save from a batch callback kills the other workers, and the main thread waits for ever."""

from functools import partial

from repro.cases import Arm, Case, Check, Fails, Run, Works
from repro.cases.releases import GENSIM_3_8

# The hang is total within a second of its cause, so a short wait loses nothing.
arm = partial(Arm, stall=2, timeout=120, max_memory="1GB")


def names_the_exception(run: Run) -> bool:
    finding = run.report.findings[0]
    return any("AttributeError" in text for text in (finding.summary, *finding.evidence))


def saves(least: int) -> Works:
    # gensim 4 never calls the batch callback, and so "passes" with no checkpoint at all.
    return Works(
        Check(f"it saved at least {least} times", lambda run: run.measured["saves"] >= least),
        Check(
            "every checkpoint loads whole",
            lambda run: run.measured["loaded"] == run.measured["saves"],
        ),
        Check("the model moved between checkpoints", lambda run: run.measured["distinct"] > 1),
    )


hangs = Fails("hang", "dead-worker", Check("a worker died of AttributeError", names_the_exception))
ours, theirs = "jobs/checkpoint_engine.py", "jobs/checkpoint_gensim.py"

CASE = Case(
    "concurrent-save",
    "Word2Vec hangs for ever after save() from a batch callback",
    [
        arm("faulty", ours, hangs, engine=True, env={"ENGINE_DEFECT": "unsafe-save"}),
        arm("fixed", ours, saves(20), engine=True),
        arm("upstream", theirs, hangs, args=["--every", "batch"], **GENSIM_3_8),
        arm("upstream-fixed", theirs, saves(5), args=["--every", "epoch"], **GENSIM_3_8),
    ],
)
