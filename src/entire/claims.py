"""How far the server believes the numbers of examples that clients claim."""

from collections.abc import Sequence

_TIMES, _LARGE = 3, 10_000


def believed_sizes(claims: Sequence[int], vouched_most: int | None = None) -> list[int]:
    """What each claim counts for. With `vouched_most`, the operator's word, any claim is believed up to that.

    Otherwise nobody counts for more than three times all the others together, and a large claim that dwarfs all
    smaller ones counts like the largest that is believed, so that liars cannot cover for each other.
    """
    most = vouched_most or _largest_believed(sorted(claims))
    sizes = [min(claim, most) for claim in claims]
    total = sum(sizes)
    return sizes if vouched_most else [min(size, _TIMES * (total - size) or size) for size in sizes]


def _largest_believed(rising: list[int]) -> int:
    """The smaller half is always believed, or one tiny claim would discredit everybody."""
    largest = total = 0
    for place, claim in enumerate(rising):
        if 2 * place >= len(rising) and claim >= _LARGE and claim > _TIMES * total > 0:
            break
        largest, total = claim, total + claim
    return largest
