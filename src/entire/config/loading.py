"""From a file and `key=value` overrides to a checked `Config`."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from entire.config.schema import KEYS, Config
from entire.config.training import PARTS
from entire.core.errors import InputError
from entire.core.files import given_path

MAX_CONFIG_BYTES = 100_000_000
ConfigSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None
AnyConfig = TypeVar("AnyConfig", bound=Config)


def load_config(path: Path | None, assignments: Iterable[str] = ()) -> Config:
    folder = Path.cwd() if path is None else path.resolve().parent
    return build_config({} if path is None else _read(path), folder, dict(map(parse_assignment, assignments)))


def config_from(source: ConfigSource, changes: Mapping[str, Any] | None = None) -> Config:
    """From Python: a file or a dict of sections, with `changes` by dotted keys."""
    if not isinstance(changes, Mapping | None):
        raise InputError(f'set is {changes!r:.80}. Give a dict such as {{"training.rounds": 50}}.')
    if isinstance(source, Mapping | None):
        return build_config(as_toml(source or {}), Path.cwd(), as_toml(changes or {}))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"config is a {type(source).__name__}. Give the path of a TOML file, or a dict of sections.")
    path = given_path(source)
    return build_config(_read(path), path.resolve().parent, as_toml(changes or {}))


def as_toml(value: Any) -> Any:
    """Paths, tuples and NumPy's values as a configuration file would have them."""
    if isinstance(value, Mapping):
        return {str(key): as_toml(part) for key, part in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(as_toml, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else getattr(value, "tolist", lambda: value)()


def build_config(values: Mapping[str, Any], folder: Path, changes: Mapping[str, Any] | None = None) -> Config:
    """`changes` has dotted keys, such as `training.rounds`."""
    return validated(Config, values, folder, changes or {})


def changed(config: AnyConfig, changes: Mapping[str, Any]) -> AnyConfig:
    values = config.model_dump(exclude_unset=True)
    # Dumping would turn a part that is a dataclass into a dict.
    return validated(type(config), values, config.folder, {**given_parts(config), **changes})


def validated(kind: type[AnyConfig], values: Mapping[str, Any], folder: Path, changes: Mapping[str, Any]) -> AnyConfig:
    values = dict(values)
    for key, value in changes.items():
        *sections, name = key.split(".")
        table = values
        for section in sections:
            if not isinstance(table.get(section), dict | None):
                raise InputError(f"Cannot set {key}: {section} is a value, not a section.")
            table[section] = dict(table.get(section) or {})
            table = table[section]
        table[name] = value
    try:
        return kind.model_validate(values, context=folder)
    except ValidationError as error:
        raise InputError("\n".join(_messages(error.errors())[:5])) from None


def given_parts(config: Config) -> dict[str, object]:
    """The parts that came as objects from Python, by their dotted keys."""
    parts = {f"training.{key}": getattr(config.training, key) for key in PARTS}
    return {key: part for key, part in parts.items() if not isinstance(part, str | None)}


def dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{assignment!r} is no setting. Write section.key=value, such as contracts.budget=50.")
    return key.strip(), parse_value(text)


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself, so that names need no quotes."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()
    return value if isinstance(value, str | int | float | list | dict) else text.strip()


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_CONFIG_BYTES // 10**6} MB for a configuration.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the name, or make one with `entire init`."
        ) from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, numbers a decimal point, "
            "and Windows paths single quotes."
        ) from None


def _messages(errors: list[ErrorDetails]) -> list[str]:
    """One for each key. Where a key takes several forms, the form that was meant is the one that got furthest."""
    by_key: dict[str, str] = {}
    for error in sorted(errors, key=lambda error: error["type"].endswith(("_type", "missing"))):
        key = ".".join(map(str, error["loc"][: 3 if "menu_format" in error["loc"] else 2]))
        by_key.setdefault(key, _message(key, error))
    return list(by_key.values())


def _message(key: str, error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        return f"{key} is not a known key. Did you mean {_nearest_key(key, error['input'])}?"
    if error["type"] == "missing":
        return f"{key} is missing. Give it a value, or remove its section."
    place = error["loc"][-1]
    entry = f" (entry {place + 1})" if isinstance(place, int) else ""
    remedy = error["msg"].replace("Input should", "It should").replace("String should", "It should")
    if error["type"] == "model_type":
        remedy = f"It is a section: set one of its keys, as in {_nearest_key(key + '.', None)}"
    elif error["type"] == "string_pattern_mismatch":
        remedy = 'It should be "cpu", "cuda" or one such as "cuda:1"'
    elif error["type"] == "list_type":
        remedy += ", in square brackets"
    return f"{key}{entry} has the value {error['input']!r:.80}. {remedy}" + ("" if remedy.endswith("?") else ".")


def _nearest_key(key: str, value: Any) -> str:
    keys = KEYS
    if isinstance(value, dict) and "." not in key:
        keys = sorted({known.partition(".")[0] for known in keys})
    misplaced = [known for known in keys if known.rpartition(".")[2] == key.rpartition(".")[2].lower()]
    return difflib.get_close_matches(key.lower(), misplaced or keys, n=1, cutoff=0)[0]
