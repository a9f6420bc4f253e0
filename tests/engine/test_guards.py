import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import engine
from engine.guards import check_blas_length, check_offset, check_table

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
LIMITS = [2**31, 2**32, 2**63]


@st.composite
def factors_near_a_limit(draw, scale=1):
    """(a, b), often as numpy integers, whose product times `scale` is within 2 b of a limit."""
    b = draw(st.integers(1, 10_000) | st.integers(1, 2**33))
    a = max(0, draw(st.sampled_from(LIMITS)) // (b * scale) + draw(st.integers(-2, 2)))
    kind = draw(st.sampled_from([int, np.uint64]))
    return kind(a), kind(b)


def verdict(guard, *arguments, **options):
    try:
        return guard(*arguments, **options)
    except OverflowError:
        return None


@seeded
@given(st.data(), st.sampled_from([1, 2, 4, 8]))
def test_a_table_passes_exactly_when_its_bytes_fit_int64(data, itemsize):
    rows, columns = data.draw(factors_near_a_limit(itemsize))
    exact = int(rows) * int(columns) * itemsize
    assert verdict(check_table, rows, columns, itemsize) == (exact if exact < 2**63 else None)


@seeded
@given(factors_near_a_limit(), st.sampled_from(["int32", "uint32", "int64", "uint64"]))
def test_an_offset_passes_exactly_when_its_type_holds_it(factors, name):
    info, exact = np.iinfo(name), int(factors[0]) * int(factors[1])
    expected = exact if exact <= info.max else None
    assert verdict(check_offset, *factors, info.bits, signed=info.min < 0) == expected


@seeded
@given(st.sampled_from(LIMITS), st.integers(-3, 3), st.sampled_from([32, 64]))
def test_a_length_passes_exactly_when_blas_holds_it(limit, step, bits):
    length = limit + step
    assert verdict(check_blas_length, length, bits) == (length if length < 2**bits // 2 else None)


def test_the_message_gives_the_arithmetic_and_the_limit():
    with pytest.raises(OverflowError, match=r"357,914 x width 6,000 = 2,147,484,000.* 357,913"):
        check_offset(np.int32(357_914), np.int32(6000), 32)


def test_a_dimension_past_int64_is_refused_even_in_an_empty_table():
    with pytest.raises(OverflowError):
        check_table(0, 2**63)


@pytest.mark.parametrize(("size", "error"), [(-1, ValueError), (2.0, TypeError), ("2", TypeError)])
def test_what_is_not_a_size_is_refused(size, error):
    with pytest.raises(error, match="rows"):
        check_table(size, 1)


def test_models_are_guarded_before_they_allocate(build):
    with pytest.raises(OverflowError, match="BLAS"):
        engine.Doc2Vec(vector_size=2**31, build=build)
    with pytest.raises(OverflowError, match="int64"):
        engine.tables.lazy(2**40, 2**30)
    with pytest.raises(MemoryError, match="smaller table"):
        engine.tables.lazy(2**30, 2**30)
