"""Flower's internals are relied on, so only the releases that were tested are used."""

import os
from importlib import metadata

from entire.core.errors import InputError

TESTED = "1.42"
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def is_tested(version: str) -> bool:
    return version.startswith(f"{TESTED}.")


def prepare_flower() -> None:
    """Call it before Flower is imported, which is when that reads whether to report its usage."""
    if not is_tested(version := metadata.version("flwr")):
        raise InputError(
            f"Flower {version} is installed, and entire is tested with {TESTED}. Install flwr=={TESTED}.*."
        )
    os.environ.update(OFFLINE)
