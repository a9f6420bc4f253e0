"""An LSI worker loses one projection a round, to a reference that C code never releases."""

from functools import partial

from repro.cases import Arm, Case, Check, Fails, Works
from repro.cases.growth import held_by, loses, stays_flat
from repro.cases.releases import gensim_3_6

TERMS, TOPICS = 25_000, 20
PROJECTION_BYTES = TERMS * TOPICS * 8

# Ten seconds: long enough to tell steady growth from warm-up.
ROUNDS, EVERY_S = 100, 0.1

arm = partial(
    Arm,
    args=["--terms", TERMS, "--topics", TOPICS, "--rounds", ROUNDS, "--every", EVERY_S],
    max_memory="1.4GB",
    memray="always",
)
ours, theirs = "jobs/lsi_engine.py", "jobs/lsi_gensim.py"

leaks = Fails("growth", "native-leak", loses(PROJECTION_BYTES), held_by("__reduce__"))
works = Works(
    Check(
        f"all {ROUNDS * TOPICS:,} documents are folded in",
        lambda run: run.measured["documents"] == ROUNDS * TOPICS,
    ),
    Check(
        f"the projection has {TOPICS} orthonormal topics",
        lambda run: (
            run.measured["projection"] == [TERMS, TOPICS] and run.measured["orthogonality"] < 1e-9
        ),
    ),
    stays_flat(PROJECTION_BYTES),
)

CASE = Case(
    "allocation-growth",
    "An LSI worker grows by one projection a round: C code leaks a reference",
    [
        arm("faulty", ours, leaks, engine=True, env={"ENGINE_DEFECT": "leaked-reference"}),
        arm("fixed", ours, works, engine=True),
        arm("upstream", theirs, leaks, **gensim_3_6(numpy="1.16.0", scipy="1.2.0")),
        arm("upstream-fixed", theirs, works, **gensim_3_6(numpy="1.16.1", scipy="1.2.0")),
    ],
    caveat="numpy 1.16.0 has this leak and 1.16.1 does not. "
    "That the original reporter had 1.16.0 is inferred.",
)
