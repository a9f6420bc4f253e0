"""An LSI worker loses one projection a round, to a reference that C code never releases."""

from functools import partial

from repro.cases import Arm, Case, Check, Fails, Works
from repro.cases.growth import held_by, loses, stays_flat
from repro.cases.releases import gensim_3_6

# 8 MB a round dwarfs what start-up and the probes add. Few topics keep a round cheap, so that a
# busy machine still holds the pace.
TERMS, TOPICS = 100_000, 10
PROJECTION_BYTES = TERMS * TOPICS * 8

# Thirteen seconds: long enough to tell steady growth from warm-up.
ROUNDS, EVERY_S = 100, 0.13

# On matrices this narrow, BLAS threads only fight the workers for the cores.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

arm = partial(
    Arm,
    args=["--terms", TERMS, "--topics", TOPICS, "--rounds", ROUNDS, "--every", EVERY_S],
    env=ONE_THREAD,
    max_memory="1.4GB",
    # Traced from their start, three interpreters would spend as long on imports as on the work.
    memray="window",
)
ours, theirs = "jobs/lsi_engine.py", "jobs/lsi_gensim.py"
defect = {"ENGINE_DEFECT": "leaked-reference"}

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
        arm("faulty", ours, leaks, engine=True, env=ONE_THREAD | defect),
        arm("fixed", ours, works, engine=True),
        arm("upstream", theirs, leaks, **gensim_3_6(numpy="1.16.0", scipy="1.2.0")),
        arm("upstream-fixed", theirs, works, **gensim_3_6(numpy="1.16.1", scipy="1.2.0")),
    ],
    caveat="numpy 1.16.0 has this leak and 1.16.1 does not. "
    "That the original reporter had 1.16.0 is inferred.",
)
