"""Each load of a set of vectors leaves its table in a module's registry, until the kill."""

from functools import partial

from repro.cases import Arm, Case, Check, Fails, Works
from repro.cases.growth import held_by, loses, stays_flat
from repro.cases.releases import SPACY_2_2

ROWS, WIDTH = 10_000, 300
TABLE_BYTES = ROWS * WIDTH * 4

# Kept, the tables would take 960 MB. They reach the limit after about ten seconds.
ROUNDS, EVERY_S, LIMIT = 80, 0.15, "900MB"

args = ["--rows", ROWS, "--width", WIDTH, "--rounds", ROUNDS, "--every", EVERY_S]
arm = partial(Arm, args=args, max_memory=LIMIT, memray="always")
ours, theirs = "jobs/reload_engine.py", "jobs/reload_spacy.py"


def fills(registry: str) -> Fails:
    return Fails("killed", "retained-objects", held_by(registry), loses(TABLE_BYTES))


works = Works(
    Check(
        f"each of {ROUNDS} loads gave the newest vectors",
        lambda run: run.measured["current_loads"] == ROUNDS,
    ),
    stays_flat(TABLE_BYTES),
)
defect = {"ENGINE_DEFECT": "vector-registry"}

CASE = Case(
    "model-reload",
    "Loading word vectors again and again ends in a kill: a registry keeps every table",
    [
        arm("faulty", ours, fills("engine.defects.VECTORS"), engine=True, env=defect),
        arm("fixed", ours, works, engine=True),
        arm("upstream", theirs, fills("thinc.extra.load_nlp.VECTORS"), **SPACY_2_2),
        arm("upstream-fixed", theirs, works, args=[*args, "--clear"], **SPACY_2_2),
    ],
    caveat="spaCy grows only when each load brings a new row count: one unchanged model stays "
    "flat. That this caused the original reporter's failures, a segfault among them, is not shown.",
)
