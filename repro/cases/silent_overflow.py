"""Past 2^32 elements a wrapped index lands inside the same array, and nothing faults."""

from functools import partial

from repro.cases import Arm, Case, Check, Fails, Settings, Works, WrongResult
from repro.cases.releases import GENSIM_4_4

ROWS, WIDTH = 720_000, 6_000
LAST_ROW = ROWS - 1
VICTIM = (LAST_ROW * WIDTH - 2**32) // WIDTH

# Enough for every word to pass the engine's min_count.
TRAINED = 100


def arms(settings: Settings) -> list[Arm]:
    args: list[object] = ["--rows", ROWS, "--width", WIDTH, "--train", ROWS - TRAINED, ROWS]
    args += ["--inspect", 2 * VICTIM]
    arm = partial(Arm, args=args, max_memory="500MB")
    ours, theirs = "jobs/doc2vec_engine.py", "jobs/doc2vec_gensim.py"
    defect = {"ENGINE_DEFECT": "uint32-offset"}

    corrupts = WrongResult(
        Check(f"row {LAST_ROW:,} is untrained", lambda run: LAST_ROW in run.measured["untrained"]),
        Check(
            f"row {VICTIM:,}, which no document trains, is overwritten",
            lambda run: VICTIM in run.measured["overwritten"],
        ),
    )
    raises = Fails(
        "error",
        "exception",
        Check(
            f"RowAccessError stops the access to row {ROWS - TRAINED:,}",
            lambda run: all(
                words in run.report.output
                for words in ("RowAccessError", f"row {ROWS - TRAINED:,}")
            ),
        ),
    )
    trains = Works(
        Check(
            f"the last {TRAINED} rows are trained", lambda run: run.measured["trained"] == TRAINED
        ),
        Check(f"row {VICTIM:,} is untouched", lambda run: run.measured["overwritten"] == []),
    )
    return [
        arm("faulty", ours, corrupts, engine=True, env=defect | {"ENGINE_BUILD": "release"}),
        arm("checked", ours, raises, engine=True, env=defect | {"ENGINE_BUILD": "debug"}),
        arm("fixed", ours, trains, engine=True),
        arm("upstream", theirs, corrupts, args=[*args, "--source", "iterable"], **GENSIM_4_4),
        arm("upstream-fixed", theirs, trains, args=[*args, "--source", "file"], **GENSIM_4_4),
    ]


CASE = Case(
    "silent-overflow",
    "Doc2Vec exits 0 with the wrong row trained: the index wraps at 2^32",
    arms,
    caveat="No probe can see this fault, since the wrong address is inside the right array. "
    "Only a check of the result, or a build that checks each access, shows it.",
)
