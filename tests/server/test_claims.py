"""The rule by which claimed sizes are believed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from entire.server import signup


def believed_sizes(claims, *vouched):
    return list(signup.believed_sizes(dict(enumerate(claims)), *vouched).values())


HONEST = st.lists(st.integers(1, 5000), min_size=1, max_size=30)


@pytest.mark.parametrize(
    "claims",
    [
        [390, 610],
        [130, 610, 130, 130],
        [10, 10, 10, 360, 610],
        [3900] * 100 + [610_000],
        [1, 10**6, 10**6, 10**6],
        [10**9],
        [],
    ],
)
def test_honest_sizes_are_believed_whole(claims):
    assert believed_sizes(claims) == claims


@given(HONEST, st.lists(st.integers(10**6, 10**12), min_size=1, max_size=3))
def test_a_wild_claim_counts_like_the_largest_honest_one(honest, lies):
    lies = lies[: len(honest)]
    assert believed_sizes(lies + honest) == [max(honest)] * len(lies) + honest


@given(st.lists(st.integers(1, 10**12) | st.integers(1, 20_000), min_size=2, max_size=30))
def test_nobody_has_more_than_three_quarters_or_more_than_it_claims(claims):
    sizes = believed_sizes(claims)
    assert 4 * max(sizes) <= 3 * sum(sizes)
    assert all(1 <= size <= claim for size, claim in zip(sizes, claims, strict=True))
    assert believed_sizes(claims[::-1]) == sizes[::-1]


def test_the_operators_word_replaces_the_rule():
    assert believed_sizes([10, 10, 50_000, 10**12], 60_000) == [10, 10, 50_000, 60_000]


def test_a_size_that_an_invitation_vouches_for_is_believed_and_covers_nobody_else():
    assert believed_sizes([10, 10, 10, 50_000, 10**12], None, {3: 40_000}) == [10, 10, 10, 40_000, 10]
