"""Which spellings are one value.

Letter case, spacing and a number's idle zeros carry no meaning, unless one table keeps two spellings apart.
"""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

_NUMBER = re.compile(r"(-?)0*([0-9]+)(?:\.([0-9]*?)0*)?")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")
_TRUTHS = ("true", "false", "yes", "no")
PADDED = "0[0-9]+(?:[.,][0-9]+)?"


@functools.lru_cache(maxsize=2**16)
def value_key(name: str) -> str:
    """What all spellings of one value share."""
    if number := _NUMBER.fullmatch(name):
        return number[1] + number[2] + (f".{number[3]}" if number[3] else "")
    words = _BETWEEN_WORDS.sub(" ", unicodedata.normalize("NFKC", name).casefold())
    return " ".join(words.split()).rstrip(".") or name


def common_values(
    rows: Mapping[str, int], min_count: int, groups: Mapping[str, set[int]] | None = None, *, are_classes: bool = False
) -> dict[str, int]:
    """The rows of one table's values that have `min_count` rows or `groups`, from those of each spelling."""

    def are_common(*names: str) -> bool:
        count = len(set().union(*map(groups.__getitem__, names))) if groups else sum(map(rows.__getitem__, names))
        return count >= min_count

    are_whole = all(number[0].endswith(".0") for number in map(_NUMBER.fullmatch, rows) if number and "." in number[0])
    common: dict[str, int] = {}
    for key, names in _by_key(rows).items():
        frequent = [name for name in names if are_common(name)]
        if are_whole and _NUMBER.fullmatch(key):  # Programs write 1.0 for 1 as they please.
            frequent = list({name.removesuffix(".0"): name for name in frequent}.values())
        is_word = key in _TRUTHS or (are_classes and (key in "yn" or (len(key) > 2 and key.replace(" ", "").isalpha())))
        if len(frequent) > 1 and not is_word:
            common |= {name: rows[name] for name in frequent}
        elif are_common(*names):
            common[max(frequent, key=rows.__getitem__, default=key)] = sum(map(rows.__getitem__, names))
    return dict(sorted(common.items()))


def has_two_spellings(values: Iterable[str]) -> bool:
    return any(len(names) > 1 for names in _by_key(values).values())


def shared_names(tables: Iterable[Mapping[str, int]]) -> dict[str, str]:
    """The category of each name that some table lists."""
    rows, apart = Counter[str](), set[str]()
    for values in tables:
        rows.update(values)
        apart |= {key for key, names in _by_key(values).items() if len(names) > 1}
    return {
        name: name if key in apart else _usual_name(key, names, rows)
        for key, names in _by_key(rows).items()
        for name in names
    }


def _usual_name(key: str, names: list[str], rows: Mapping[str, int]) -> str:
    if _NUMBER.fullmatch(key):
        return next((name for name in names if re.fullmatch(PADDED, name)), key)
    return key.capitalize() if key in ("true", "false") else max(names, key=rows.__getitem__)


def _by_key(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted(names):
        groups[value_key(name)].append(name)
    return groups
