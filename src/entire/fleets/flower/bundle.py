"""Flower sends every node the bundle that the server runs from, so the operator's settings must not be in it."""

import glob
import sys
from pathlib import Path

from flwr.common.constant import APP_DIR
from flwr.supercore.utils import get_flwr_home

from entire.errors import InputError


def refuse_bundled(config: Path) -> None:
    """Call it before the first message, with which a node fetches the bundle. A copy of the same name counts too."""
    installed = (get_flwr_home() / APP_DIR).resolve()
    folders = (Path(folder).resolve() for folder in (str(config.parent), *sys.path))  # Flower adds the app to these.
    if any(any(folder.rglob(glob.escape(config.name))) for folder in folders if installed in folder.parents):
        raise InputError(
            f"{config.name} is in the app's bundle, so every node would get your budget, costs and seed. Under "
            f'[tool.flwr.app] in pyproject.toml, add fab-exclude = ["{config.name}"], and give serve the absolute '
            "path of that file on the server as config. A run that has begun then goes on."
        )
