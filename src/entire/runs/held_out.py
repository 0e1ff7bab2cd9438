"""A configured simulation's held-out rows: each client's own, and those by which a model is selected."""

from dataclasses import dataclass

from entire.aggregation.privacy import privacy_policy
from entire.arrays import Array
from entire.data.corpus import set_aside, without
from entire.data.examples import Corpus, Examples
from entire.data.partitions import rows_by_owner
from entire.errors import InputError
from entire.settings.schema import Config

_VALIDATION_SHARE = 0.15


@dataclass(frozen=True)
class Validation:
    """The rows by which a run selects its model, each with its client if the data says it."""

    examples: Examples | None = None
    owners: Array | None = None


def split_validation(config: Config, corpus: Corpus) -> tuple[Corpus, Validation]:
    """Some of the training rows. The test set stays apart, so that no choice has seen it."""
    if not config.training.selects:
        return corpus, Validation()
    key = "training.select_by" if config.training.patience is None else "training.patience"
    if corpus.owners is not None:
        privacy_policy(config).check_unnoised(key, "validation rows taken from named clients")
    train, owners = corpus.train, corpus.owners
    held = set_aside(config, corpus, config.data.validation_share or _VALIDATION_SHARE, "validation")
    if not held.any():
        raise InputError(
            f"{key} needs validation rows, and the {len(train):,} training rows leave none. Remove the key."
        )
    return without(corpus, held), Validation(train.where(held), None if owners is None else owners[held])


def client_tests(corpus: Corpus, clients: set[str]) -> dict[str, Examples]:
    if corpus.test is None or corpus.test_owners is None:
        return {}
    by_owner = zip(*rows_by_owner(corpus.test_owners), strict=True)
    return {name: corpus.test.subset(rows) for name, rows in by_owner if name in clients}
