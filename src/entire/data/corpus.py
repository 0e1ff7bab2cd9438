"""The examples that a configuration names, and how they are dealt out to clients."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from entire.config.schema import MAX_SIMULATED_CLIENTS, TRAITS, Config
from entire.config.section import Applies
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.groups import count_groups, rows_by_owner
from entire.core.randomness import Randomness
from entire.data.files import held_out_files, passed_over, training_files
from entire.data.images import CLASSES, SOURCES, images_folder, read_images
from entire.data.partitions import held_out, partition
from entire.data.rows import Corpus, Rows


def load_images(name: str, folder: Path | None) -> Corpus:
    train, test = (Rows(*split) for split in read_images(name, folder))
    source = SOURCES[name]
    return Corpus(train, test, CLASSES, {"pixels": {"mean": source.mean, "deviation": source.deviation}})


# A study runs many cells on one data set in each process.
_cached_images = functools.lru_cache(maxsize=1)(load_images)


def generator(config: Config, purpose: str) -> np.random.Generator:
    return np.random.default_rng(Randomness.from_seed(config.seed).seed(purpose))


def load_corpus(
    config: Config, *, encoding: Mapping[str, Any] | None = None, members: Collection[str] | None = None
) -> Corpus:
    """A run that goes on has its `encoding`. With `members`, no other client's table has a say."""
    data = config.data
    if config.market.clients > MAX_SIMULATED_CLIENTS:
        raise InputError(
            f"market.clients is {config.market.clients:,}. A simulation holds up to {MAX_SIMULATED_CLIENTS:,}."
        )
    if data.file is not None:
        corpus = _own_corpus(config, encoding, members)
    elif stray := [
        key for key in data.model_dump(exclude_defaults=True) if Applies.OWN_FILES in TRAITS[f"data.{key}"].applies
    ]:
        raise InputError(
            f"data.{stray[0]} describes your own file, but data.file is not set. Set it, or remove the key."
        )
    else:
        corpus = _cached_images(data.name, images_folder(config))
    if data.validation_share and not config.training.selects:
        held = set_aside(config, corpus, data.validation_share, "validation")
        test_owners = corpus.owners[held] if corpus.owners is not None and held.any() else None
        corpus = replace(without(corpus, held), test=corpus.train.where(held), test_owners=test_owners)
    corpus = warned_of_few_positives(config, corpus, corpus.test, "test")
    return _with_reference(config, corpus) if data.reference else corpus


def warned_of_few_positives(config: Config, corpus: Corpus, held: Rows | None, kind: str) -> Corpus:
    """A split by content cannot see to it that a rare class is on both sides."""
    if held is None or config.privacy or len(shares := corpus.shares or ()) != 2:
        return corpus
    if count_groups(held.own_groups, labels_of(held) == np.argmin(shares)) >= (least := config.data.min_count):
        return corpus
    warning = f"Fewer than {least} {kind} {config.data.counted} have the rare class, so figures on them say little."
    return replace(corpus, warnings=[*corpus.warnings, f"{warning} Raise data.{kind}_share."])


def set_aside(config: Config, corpus: Corpus, share: float, purpose: str) -> Array:
    """A mask of about `share` of the training rows, which leaves every client one."""
    if corpus.keys is None:  # A built-in data set never grows.
        return held_out(len(corpus.train), share, generator(config, purpose))
    from entire.data.splitting import drawn_share  # It loads pandas.

    return drawn_share(corpus.keys, share, config.seed, purpose, corpus.owners)


def without(corpus: Corpus, held: Array) -> Corpus:
    """Less the training rows of a mask."""
    owners, keys = (None if column is None else column[~held] for column in (corpus.owners, corpus.keys))
    return replace(corpus, train=corpus.train.subset(np.flatnonzero(~held)), owners=owners, keys=keys)


def _with_reference(config: Config, corpus: Corpus) -> Corpus:
    wanted, rows = config.data.reference, len(corpus.train)
    if 2 * wanted > rows:
        raise InputError(
            f"data.reference is {wanted:,}, which would take more than half of the {rows:,} training examples "
            f"from the clients. Give at most {rows // 2:,}, or 0 for none."
        )
    if corpus.owners is not None:
        config.refuse_if_private("data.reference", "rows that are taken from named clients", "Set it to 0.")
    if corpus.keys is None:
        held = set_aside(config, corpus, wanted / rows, "reference")
    else:
        from entire.data.splitting import drawn_count  # It loads pandas.

        held = drawn_count(corpus.keys, wanted, config.seed, "reference", corpus.owners)
    return replace(without(corpus, held), reference=corpus.train.where(held))


def _own_corpus(config: Config, encoding: Mapping[str, Any] | None, members: Collection[str] | None) -> Corpus:
    from entire.data.arrays import load_arrays  # These load pandas.
    from entire.data.tabular.corpus import load_tables

    data = config.data
    if data.name != "digits" or data.path:
        raise InputError(
            "data.file names your own data, and data.name or data.path a built-in set. Keep one of the two."
        )
    files = [*training_files(config).values(), *held_out_files(config).values()]
    arrays = [file for file in files if file.suffix.lower() == ".npz"]
    if arrays and arrays != files:
        raise InputError(f"{arrays[0]} holds arrays, but the other files are tables. Name files of one kind.")
    if encoding is not None and ("features" in encoding) == bool(arrays):
        raise InputError(f"{files[0]} is not of the kind, table or arrays, that the run's model was trained on.")
    corpus = load_arrays(config, known=encoding) if arrays else load_tables(config, encoding, members)
    warnings = [*passed_over(config), *corpus.warnings]
    if corpus.test is None and data.test_share:
        warnings.append("No row was drawn for the test set, so the model is not evaluated. Raise data.test_share.")
    return replace(corpus, warnings=warnings)


def deal(config: Config, corpus: Corpus, first_clients: int | None = None) -> dict[str, Rows]:
    """Each client's examples, in the order of the names. Numbered clients keep the first period's width."""
    if corpus.owners is not None:
        names, rows = rows_by_owner(corpus.owners)
    else:
        data, clients = config.data, config.market.clients
        # If clients were sorted by their outcomes, their baseline hazards would take away what there is to learn.
        labels = np.zeros(len(corpus.train), int) if data.time else labels_of(corpus.train)
        rng = generator(config, "partition")
        rows = partition(data.partition, labels, clients, data.concentration, rng, corpus.train.own_groups)
        names = [f"client-{index:0{len(str((first_clients or clients) - 1))}}" for index in range(clients)]
    return {name: corpus.train.subset(own) for name, own in zip(names, rows, strict=True)}


def labels_of(rows: Rows) -> Array:
    """For survival, the events."""
    return np.asarray(rows.targets[rows.rows].reshape(len(rows), -1)[:, -1])
