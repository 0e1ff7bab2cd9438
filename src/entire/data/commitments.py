"""The digest by which a client commits to its examples, and how they are found again once its data has grown."""

from pathlib import Path

from entire.core.errors import InputError
from entire.data.examples import AnyDataset, Examples, packed, pieces_of, repeatably, size, subset_of
from entire.data.row_digests import digest_of_pieces, likely_parts, marks_file


def commitment(dataset: AnyDataset, *, checked: bool = False) -> str:
    """It is the same for rows of tensors and for those pairs in a list.

    If it is to be `checked`, examples are refused that it cannot cover or that differ from one reading to the next.
    """
    digest, opaque = _digest(dataset)
    if checked and opaque:
        raise InputError(
            f"Spot checks need a digest of the examples, but one holds a {opaque[0]}, whose content cannot be read. "
            "Use tensors, arrays, text and numbers, in lists, dicts or plain objects."
        )
    if checked and digest != _digest(dataset)[0]:
        raise InputError(
            "Spot checks need examples that can be read again, but these differ each time. Draw any augmentation "
            "from the global generator of torch, numpy or random, which is seeded for you."
        )
    return digest


def _digest(dataset: AnyDataset) -> tuple[str, list[str]]:
    with repeatably([dataset]):
        return digest_of_pieces(pieces_of(packed([dataset])[0]), size(dataset))


def signed_part(dataset: AnyDataset, digest: str, count: int, table: Path | None = None) -> AnyDataset | None:
    """All of it, the rows noted beside its `table`, or its first or last `count`: whichever has the `digest`."""
    if commitment(dataset) == digest:
        return dataset
    whole = packed([dataset])[0]
    rows = whole.as_rows() if table and isinstance(whole, Examples) else None
    candidates = likely_parts(size(dataset), count, rows, marks_file(table, digest) if table else None)
    parts = (subset_of(whole, own) for own in candidates)
    return next((part for part in parts if commitment(part) == digest), None)
