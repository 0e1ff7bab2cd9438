"""The exceptions that entire raises on purpose."""

import difflib
from collections.abc import Iterable


class EntireError(Exception):
    """A problem that the user can remedy. The message names the cause and the remedy."""


class InputError(EntireError, ValueError):
    """A setting, an argument or a file is wrong."""


class StorageError(EntireError):
    """A run's folder cannot be written or read."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a misspelt word to the nearest choice, or lists them all."""
    choices = list(choices)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(
        f"{feature} needs the optional extra '{extra}'. In entire's source folder, run: pip install '.[{extra}]'"
    )
