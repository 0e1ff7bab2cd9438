"""Local SGD in C, built once for each width of vector. `descend` is the widest that works here, or None."""

from collections.abc import Callable
from importlib import import_module

BUILDS = ("avx512", "avx2", "portable")
DEEPEST, WIDEST_WINDOW = 32, 8  # Its limits, which it checks too.


def load(build: str) -> Callable[..., None] | None:
    """It is built only where there is a C compiler, and loads only on a processor that has its instructions."""
    try:
        function: Callable[..., None] = import_module(f"{__name__}.{build}").descend
    except ImportError:
        return None
    return function


build = next(filter(load, BUILDS), None)
descend = load(build) if build else None
