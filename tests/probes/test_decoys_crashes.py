"""A crash is blamed only on the array, the file or the words that the evidence ties to it."""

import platform
from pathlib import Path

import pytest

from probes.diagnose import diagnose
from probes.evidence.crash import Mapping
from probes.evidence.process import NativeFrame
from probes.store import folder

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64's faults")

# The program, its cause with "!" if that is confirmed, and words of the summary.
CASES = [
    ("null_after_a_childs_failed_exit", "null-pointer!", ""),
    ("abort_after_a_childs_failed_exit", "native-crash!", ""),
    ("failed_exit", "thread-at-exit!", ""),
    ("signal_after_a_childs_fatal_error", "native-crash!", "does not show why"),
    ("abort_after_words_like_the_allocators", "native-crash!", ""),
    ("overrun_after_a_childs_double_free", "heap-corruption!", "was damaged"),
    ("abort_after_a_childs_exception", "native-crash!", ""),
    ("exception_after_a_childs_exception", "cxx-terminate!", "no such feature"),
    ("abort_after_a_handled_memory_error", "out-of-memory", ""),
    ("assertion_after_a_failed_allocation", "native-crash!", ""),
    ("abort_for_memory", "out-of-memory!", ""),
    ("wild_index_into_the_null_page", "out-of-bounds!", "`weights`"),
    ("wild_index_into_a_closed_array", "out-of-bounds!", "`weights`"),
    ("overrun_into_a_closed_array", "use-after-free", ""),
    ("wild_index_into_an_unused_view", "out-of-bounds!", "`weights`"),
    ("wild_index_into_the_stacks_guard", "out-of-bounds!", "`weights`"),
    ("wild_index_beside_a_slice", "out-of-bounds!", "`weights`"),
    ("read_only_write_beside_a_slice", "read-only-write!", "frozen.npy"),
    ("wild_index_that_fits_two_tables", "out-of-bounds", ""),
    ("two_truncated_files", "mapped-file-truncated!", "read.npy"),
    ("two_misaligned_views", "native-crash!", "8 past"),
    ("native_recursion_under_a_shallow_one", "stack-overflow!", "recursion in libfaulty"),
    ("recursion_through_a_callback", "stack-overflow!", "recursion of visit"),
    ("call_into_data", "illegal-instruction", ""),
]


@pytest.mark.parametrize(("name", "cause", "words"), CASES, ids=[case[0] for case in CASES])
def test_the_decoy_is_not_confirmed(run, scenario, name, cause, words):
    (finding,) = run(scenario("crash_decoys", name)).findings
    assert finding.cause + "!" * (finding.confidence == "confirmed") == cause
    assert words in finding.summary


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("OMP: Error #15: Initializing libomp.so", "library-conflict"),
        ("OMP: Error #34: System unable to allocate necessary resources", "native-crash"),
    ],
)
def test_a_second_openmp_runtime_is_blamed_only_for_its_own_refusal(words, cause):
    evidence = folder.read_evidence(Path(__file__).parent / "recorded" / "plain_abort")
    (crash,) = evidence.crashes
    runtimes = ["/env/lib/libomp.so", "/env/lib/libiomp5.so"]
    crash.maps += [Mapping(0, 0, "r-xp", 0, 1, path) for path in runtimes]
    crash.callers, crash.stderr_tail = runtimes[:1], words
    crash.thread.native.append(NativeFrame("__kmp_parallel_initialize", runtimes[0]))
    assert diagnose(evidence).findings[0].cause == cause
