"""Numbers that are not what their column measures: slips, and codes for a gap."""

import numpy as np

from entire.core.arrays import Array

# Nobody measures these, if they lie apart from the other numbers. The doubtful ones may be either.
_NINES = (999, 9999, 99999, 999999, 9999999, 999.9, 9999.9, 999.99)
CLEAR_CODES = (-7, -8, -9, -77, -88, -98, -99, -777, -888, -9.99, -99.9, -999.25, *_NINES, *(-each for each in _NINES))
DOUBTFUL_CODES = (-1, 9, 77, 88, 98, 99, 99.9, 777, 888, 997, 998, 7777, 8888, 9998)
CODES = (*CLEAR_CODES, *DOUBTFUL_CODES)
_FEW_CELLS, _FEW_SHARE, _RANGES_APART = 4, 0.05, 3


def without_slips(numbers: Array, min_count: int = 1) -> Array:
    """Sorted `numbers`, less the few at either end that an empty stretch sets apart from the rest.

    A long tail has no such stretch, and stays.
    """
    count = len(numbers)
    if count < 4:
        return numbers
    varied = np.count_nonzero(numbers != numbers[count // 2])  # In a column of zeros, the others are no slips.
    few = min(max(_FEW_CELLS, min_count - 1, int(_FEW_SHARE * varied)), count // 4)
    return numbers[_slips_at_the_top(-numbers[::-1], few) : count - _slips_at_the_top(numbers, few)]


def _slips_at_the_top(numbers: Array, few: int) -> int:
    top = numbers[-few - 1 :]
    apart = np.diff(top) > _RANGES_APART * (top[:-1] - numbers[few])
    return few - int(apart.argmax()) if apart.any() else 0


def likely_codes(numbers: Array) -> list[float]:
    """Usual codes that are further from the other sorted `numbers` than those are from each other.

    So is a negative one among numbers that are not.
    """
    if not len(numbers):
        return []
    nearest = numbers[np.searchsorted(numbers, CODES).clip(max=len(numbers) - 1)]
    codes = []
    for code in (code for code, found in zip(CODES, nearest.tolist(), strict=True) if code == found):
        # -8 may go with -9, but beside 99 a 9 is one more number.
        others = [each for each in CODES if each == code or not 0 < each < abs(code)]
        rest = without_slips(numbers[~np.isin(numbers, others)])
        if not len(rest):
            apart = code in CLEAR_CODES
        elif code < 0:
            apart = (rest[0] >= 0 or code < rest[0] - np.ptp(rest)) and (code < -1 or rest[-1] > 1)
        else:
            apart = code > rest[-1] + max(np.ptp(rest), code / 3)
        if apart:
            codes.append(code)
    return codes
