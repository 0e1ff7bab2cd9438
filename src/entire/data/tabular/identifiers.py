"""Columns that tell rows or people apart, and so say nothing about a new row."""

import functools
import re
from collections.abc import Mapping

import numpy as np

from entire.core.arrays import Array

FEW_VALUES = 20
_SURELY = {"id", "ids", "uid", "uuid", "guid", "identifier", "mrn", "ssn", "rownames", "unnamed", "seqn"}
_SOMEBODY = "(?:patient|subject|subj|usubj|participant|person|customer|resident|employee)"
_NUMBER = "(?:id|no|nr|nbr|num|number|nummer|#)"
_PERSONAL = re.compile(
    f"ssn|mrn|email|phone|iban|(?:{_SOMEBODY}|first|last|full|sur)name|(?:{_SOMEBODY}(?:en)?|pat|pt|member){_NUMBER}"
)
_ITS_NUMBER = re.compile(f"{_SOMEBODY}|name|(?:case|fall|client|user|record){_NUMBER}")
_PERHAPS = {
    *("no", "nr", "num", "number", "nummer", "numero", "#", "index", "idx", "key", "code", "ref", "serial", "seq"),
    *("row", "record", "case", "patient", "subject", "participant", "sample", "customer", "user", "account", "name"),
}
_REPEATS_BY_CHANCE = 7


def are_people(header: str, distinct: int) -> bool:
    """Whether the header says that each value is one person's. Under `phone`, three values are yes, no and a gap."""
    return distinct > 3 and bool(_PERSONAL.fullmatch(_bare(header)))


def are_names(header: str, rows: Mapping[str, int], common: Mapping[str, int], *, vouched: bool) -> bool:
    """`rows` counts each filled value, and `common` those that are not rare. A `vouched` header is not doubted."""
    if are_people(header, len(rows)):
        return True
    filled, many = sum(rows.values()), len(rows) > FEW_VALUES
    # Some patients come often, but no name stands out as a category does.
    nearly_all_rare = 5 * len(common) <= len(rows) and 20 * max(rows.values()) < filled
    return 2 * sum(common.values()) < filled or (many and (nearly_all_rare or (not vouched and _names_an_id(header))))


def are_ids(header: str, numbers: Array) -> bool:
    """Of sorted whole `numbers`."""
    count, distinct = len(numbers), 1 + np.count_nonzero(np.diff(numbers))
    if _names_an_id(header):
        return bool(distinct > FEW_VALUES or 2 * distinct > count or are_people(header, int(distinct)))
    if _may_name_an_id(header) and distinct >= max(10, 0.95 * count):
        return True
    # Measurements that lie so close together would have repeats, and amounts so large would differ in length.
    are_long = numbers[0] >= 10**8 and int(np.log10(numbers[0])) == int(np.log10(numbers[-1]))
    middle_half = numbers[3 * count // 4] - numbers[count // 4]
    return bool(distinct == count >= FEW_VALUES and (are_long or count**2 >= 4 * middle_half * _REPEATS_BY_CHANCE))


@functools.lru_cache(maxsize=2**14)
def _names_an_id(header: str) -> bool:
    """As `PatientID`, `patient_id` and `ID no.` do, and `SUBJID`, `Patient No` and `subject`."""
    bare = _bare(header)
    return bool(_SURELY & set(_words(header)) or _PERSONAL.fullmatch(bare) or _ITS_NUMBER.fullmatch(bare))


@functools.lru_cache(maxsize=2**14)
def _may_name_an_id(header: str) -> bool:
    """As `visitid` and `Batch No.` do, but `lipid` and `number of visits` too: only the cells can tell."""
    return any(
        word in _PERHAPS or re.search("^id|(?:id|no|nr|nbr|num|number|nummer)$", word) for word in _words(header)
    )


def _bare(header: str) -> str:
    return re.sub(r"[^\w#]|_", "", header.casefold())


def _words(header: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", header.replace(".", ""))
    return re.findall(r"[^\W\d_]+|#", f"{spaced} {header}".casefold())
