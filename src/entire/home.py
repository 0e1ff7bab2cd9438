"""Paths as users give them."""

import os
from pathlib import Path


def given_path(path: str | os.PathLike[str]) -> Path:
    """With ~ for the home folder. `Path.expanduser` would fail on a name such as ~x.csv."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
