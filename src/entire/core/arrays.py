"""Array types, and the check that every user's number passes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entire.core.errors import InputError

Array: TypeAlias = NDArray[Any]

# Far from the ends of float64, so that powers and ratios of inputs cannot overflow.
SMALLEST, LARGEST = 1e-30, 1e30


def objects(values: Sequence[Any]) -> Array:
    """A flat array of these very objects, even if they are tuples or integers of any size."""
    return np.fromiter(values, object, len(values))


def map_shared(function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    """`map`, for values that are mostly a few objects over and over. The function sees each of those once."""
    _, firsts, places = np.unique(np.fromiter(map(id, values), np.uintp), return_index=True, return_inverse=True)
    results: list[Any] = objects([function(values[first]) for first in firsts.tolist()])[places].tolist()
    return results


def positive_numbers(name: str, values: ArrayLike, *, zero_allowed: bool = False) -> Array:
    """`values` as a new, flat float array, or an error that names the first bad one."""
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold numbers only: {error}.") from None
    if numbers.ndim != 1 or not numbers.size:
        raise InputError(f"{name} must be a flat list of at least one number.")
    good = (numbers >= (0 if zero_allowed else SMALLEST)) & (numbers <= LARGEST)
    if not good.all():
        index = int(np.argmin(good))
        place = f" (entry {index + 1})" if numbers.size > 1 else ""
        wanted = "zero or a positive number" if zero_allowed else "a positive number"
        limits = f" between {SMALLEST:g} and {LARGEST:g}" if 0 < numbers[index] < np.inf else ""
        raise InputError(f"{name} has the value {numbers[index]:g}{place}. Give {wanted}{limits}.")
    return numbers


def positive_number(name: str, value: float) -> float:
    return float(positive_numbers(name, [value])[0])
