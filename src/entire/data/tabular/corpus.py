"""A user's tables as a corpus. Each client's rows go through the steps that it would take on its own."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from entire.config.schema import Config
from entire.core.arrays import Array
from entire.data.files import files_are_clients, held_out_files, training_files
from entire.data.rows import Corpus, Rows
from entire.data.tabular.encoding import Preprocessing, read_preprocessing
from entire.data.tabular.encoding_agreement import agree
from entire.data.tabular.file_rows import FileRows, following
from entire.data.tabular.spelling import value_key
from entire.data.tabular.summarising import summarise
from entire.data.tabular.summary import TableSummary
from entire.tables.options import header_key

_FLATTERS = "{:.0%} of the rows of data.test_file {} a training row, which flatters the model."


@dataclass(frozen=True)
class TableCorpus(Corpus):
    """`described` names the clients whose summaries were heard. `notes` are about single rows, and are never stored."""

    described: Collection[str] = ()
    notes: list[str] = field(default_factory=list)


def given_encoding(config: Config, known: Mapping[str, Any] | None) -> Preprocessing | None:
    """The one `known` from the first period, or else the operator's own."""
    if known is not None:
        return Preprocessing.model_validate(known)
    return None if config.data.preprocessing is None else read_preprocessing(config.locate(config.data.preprocessing))


def load_tables(
    config: Config, known: Mapping[str, Any] | None = None, members: Collection[str] | None = None
) -> TableCorpus:
    """With `members`, only those clients describe their rows, and must fit the encoding."""
    data, are_named = config.data, bool(config.data.client) or files_are_clients(config)
    if given := given_encoding(config, known):
        data = following(data, given)
    else:
        remedy = "Set data.preprocessing to a file made from public data, or use an .npz file."
        config.refuse_if_private("data.file", "the means and categories of the clients' rows", remedy)
    files = {name: FileRows(path, data, config.seed) for name, path in training_files(config).items()}
    tests = {name: FileRows(path, data, config.seed, for_testing=True) for name, path in held_out_files(config).items()}
    for rows, feature in itertools.product(files.values(), given.features if given else ()):
        rows.table.column(feature.column, f"A feature of {'the model' if known else 'data.preprocessing'}")
    clients = {
        name: {client: own for client, own in rows.by_client(name).items() if members is None or client in members}
        for name, rows in files.items()
    }
    # Warnings go into the ledger and the report, so under [privacy] none may come from the rows.
    used = {header_key(feature.column) for feature in given.features} if given else None
    summaries = {} if config.privacy else dict(_summaries(files, clients, used))
    agreement = agree(summaries, data, given)
    encoding, parts = agreement.encoding, [*files.values(), *tests.values()]
    encoding.check_cells(sum(len(rows.keys) for rows in parts))
    encoded = [rows.encoded(encoding, clients[name].values()) for name, rows in files.items()]
    encoded += [rows.encoded(encoding, [np.arange(len(rows.keys))]) for rows in tests.values()]
    inputs = encoded[0].inputs if len(encoded) == 1 else np.concatenate([each.inputs for each in encoded])
    keys, usable = np.concatenate([rows.keys for rows in parts]), np.concatenate([each.usable for each in encoded])
    groups = pd.factorize(keys)[0] if data.group else None
    whole = Rows(inputs, np.concatenate([each.targets for each in encoded]), groups=groups)
    masks = [rows.tested for rows in files.values()] + [np.ones(len(rows.keys), dtype=bool) for rows in tests.values()]
    tested, trained = np.concatenate(masks) & usable, ~np.concatenate(masks) & usable
    owners, warnings = _owners(files, tests) if are_named else None, list(agreement.warnings)
    if data.client and owners is not None:
        warnings += _alike_clients(set(owners[trained].tolist()))
    if owners is not None and not data.client and (strangers := sorted(tests.keys() - files.keys())) and len(tests) > 1:
        warnings.append(
            f"These test files are named after no client, so no client evaluates on them: {', '.join(strangers[:10])}. "
            "Give each the name of its client's file."
        )
    if summaries and tested.any() and tests:
        shared = np.isin(keys[tested], keys[trained])
        if data.group and len(np.unique(keys[tested][shared])) >= data.min_count:
            warnings.append(_FLATTERS.format(shared.mean(), f"have the {data.group!r} of"))
        elif not data.group and shared.mean() > 0.5:
            warnings.append(_FLATTERS.format(shared.mean(), "equal"))
    return TableCorpus(
        train=whole.subset(np.flatnonzero(trained)),
        test=whole.where(tested),
        classes=len(encoding.label.categories or ()) or None,
        preprocessing=encoding.model_dump(exclude_none=True),
        owners=None if owners is None else owners[trained],
        test_owners=None if owners is None or not owners[tested].any() else owners[tested],
        keys=keys[trained],
        label_deviation=encoding.label.deviation or 1,
        columns=agreement.columns,
        warnings=warnings,
        described=[client for own in clients.values() for client in own] if are_named and not given else (),
        notes=[note for each in encoded for note in each.notes],
    )


def _summaries(
    files: Mapping[str, FileRows], clients: Mapping[str, Mapping[str, Array]], used: Collection[str] | None
) -> Iterator[tuple[str, TableSummary]]:
    """A client whose rows lie in several files describes each part."""
    seen: set[str] = set()
    for name, rows in files.items():
        for client, summary in summarise(rows, clients[name], used).items():
            yield f"{client} in {name}" if client in seen else client, summary
            seen.add(client)


def _owners(files: Mapping[str, FileRows], tests: Mapping[str, FileRows]) -> Array:
    """A test row is a client's if its own column or its file's name says so."""

    def named(group: Mapping[str, FileRows]) -> list[Array]:
        return [
            np.full(len(rows.keys), name, dtype=object) if rows.owners is None else rows.owners
            for name, rows in group.items()
        ]

    owners = pd.Series(np.concatenate([*named(files), *named(tests)]), dtype=object)
    return owners.where(owners.isin(pd.unique(np.concatenate(named(files)))), "").to_numpy(object)


def _alike_clients(names: Collection[str]) -> list[str]:
    seen: dict[str, str] = {}
    twins = ((twin, name) for name in sorted(names) if (twin := seen.setdefault(value_key(name), name)) != name)
    return [f"The clients {one!r} and {other!r} are paid as two." for one, other in itertools.islice(twins, 5)]
