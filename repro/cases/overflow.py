"""Doc2Vec dies in BLAS, because row x width was computed in a signed 32-bit integer."""

from functools import partial

from repro.cases import Arm, Case, Check, Fails, Settings, Works
from repro.cases.releases import GENSIM_3_8, GENSIM_4_4

ROWS, WIDTH = 400_000, 6_000
FIRST_BAD_ROW = -(-(2**31) // WIDTH)


def arms(settings: Settings) -> list[Arm]:
    # The table has its true shape either way. Only the rows that are trained take memory.
    rows = range(ROWS) if settings.full else range(FIRST_BAD_ROW - 50, FIRST_BAD_ROW + 50)
    arm = partial(
        Arm,
        args=["--rows", ROWS, "--width", WIDTH, "--train", rows.start, rows.stop],
        max_memory="10.5GB" if settings.full else "500MB",
    )
    ours, theirs = "jobs/doc2vec_engine.py", "jobs/doc2vec_gensim.py"
    defect = {"ENGINE_DEFECT": "int32-offset"}

    overflows = Fails(
        "crash",
        "index-overflow",
        Check(
            f"the array is {ROWS:,} x {WIDTH:,}", lambda run: run.facts["shape"] == [ROWS, WIDTH]
        ),
        Check(f"the row is {FIRST_BAD_ROW:,}", lambda run: run.facts["row"] == FIRST_BAD_ROW),
    )
    raises = Fails(
        "error",
        "exception",
        Check(
            f"RowAccessError stops the access to row {FIRST_BAD_ROW:,}",
            lambda run: all(
                words in run.report.output for words in ("RowAccessError", f"row {FIRST_BAD_ROW:,}")
            ),
        ),
    )
    trains = Works(
        Check(
            f"all of rows {rows[0]:,} to {rows[-1]:,} are trained",
            lambda run: run.measured["trained"] == len(rows),
        )
    )
    return [
        arm("faulty", ours, overflows, engine=True, env=defect | {"ENGINE_BUILD": "release"}),
        arm("checked", ours, raises, engine=True, env=defect | {"ENGINE_BUILD": "debug"}),
        arm("fixed", ours, trains, engine=True),
        arm("upstream", theirs, overflows, **GENSIM_3_8),
        arm("upstream-fixed", theirs, trains, **GENSIM_4_4),
    ]


CASE = Case("overflow", "Doc2Vec segfaults in BLAS: row x width overflows a 32-bit index", arms)
