"""Change some keys of a configuration file, and keep the rest of it as it was written."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from entire.config.loading import build_config, load_config
from entire.config.schema import Config
from entire.core.files import write_whole


@dataclass(frozen=True)
class Edit:
    """A file's new `text`, which is not yet saved, and the settings that it gives."""

    path: Path
    text: str
    config: Config

    def save(self) -> None:
        write_whole(self.path.resolve(), self.text)


def edited(path: Path, changes: Mapping[str, Any]) -> Edit:
    """`changes` has keys such as `data.label`, and None removes one. The file need not exist."""
    document = tomlkit.document()
    if path.exists():
        load_config(path)  # It says what is wrong with the file as it is.
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    for key, value in changes.items():
        section, name = key.split(".")
        if value is not None:
            document.setdefault(section, tomlkit.table())
            document[section][name] = value
        elif name in document.get(section, ()):
            del document[section][name]
    text = tomlkit.dumps(document)
    return Edit(path, text, build_config(tomllib.loads(text), path.resolve().parent))
