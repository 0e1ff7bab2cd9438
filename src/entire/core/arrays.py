"""Array types, and the check that every user's number passes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entire.core.errors import InputError

Array: TypeAlias = NDArray[Any]

# Far from the ends of float64, so that powers and ratios of inputs cannot overflow.
SMALLEST, LARGEST = 1e-30, 1e30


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
