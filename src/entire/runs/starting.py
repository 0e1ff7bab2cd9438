"""Write the entries and the training state with which a signed period opens."""

import platform
import secrets
from importlib import metadata
from pathlib import Path

import numpy as np

from entire.config.resolved import ResolvedConfig
from entire.config.training import part_name
from entire.core.state import WholeState
from entire.ledger import entries
from entire.ledger.books import Books
from entire.ledger.folder import locked, refuse_if_used
from entire.ledger.journal import create_ledger
from entire.ledger.keys import create_secret
from entire.ledger.project import describe_project
from entire.ledger.state import StoredState
from entire.runs.job import Job, JobBuilder
from entire.runs.signup import Signing
from entire.screening.samples import period_prefix
from entire.server.coordinator import signed_columns
from entire.server.global_model import RESTARTED, GlobalModel, initial_state
from entire.server.learner import Learner
from entire.server.method import Method
from entire.server.selection import kept_weights


def start(job: Job, signing: Signing, builder: JobBuilder, out: Path) -> list[str]:
    """Returns the run's warnings."""
    config = job.config
    with locked(out):
        refuse_if_used(out)
        opened = entries.Opened(
            origin=builder.origin,
            currency=config.contracts.currency,
            decimals=config.contracts.currency_decimals,
            tensors=job.learner.tensors(),
            encoding=job.encoding,
            project=describe_project(config.folder, out),
            versions=versions(),
            secret_mark=create_secret(out) if job.needs_secret else None,
            nonce=secrets.token_hex(16),
        )
        state = initial_state(signing.weights) | job.learner.constants(out)
        create_ledger(out, [opened, signing.period, signing.signed], state)
    return signing.period.warnings


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("entire-fl", "torch", "numpy", "scipy")}
    return {"python": platform.python_version()} | libraries


def carry_over(config: ResolvedConfig, books: Books, state: StoredState, learner: Learner) -> None:
    """Call it in the transaction that opens a later period."""
    carry_model(config, books, state, learner)
    method = Method.of(config, books.period.opened.noise)
    GlobalModel(method, config.training, learner, signed_columns(books)[2], state).reweigh()
    _drop_settled_samples(books, state)


def carry_model(config: ResolvedConfig, books: Books, state: WholeState, learner: Learner) -> None:
    """The period starts from the model that the last one saved."""
    for name, array in initial_state(kept_weights(state, learner.layout.buffers)).items():
        state[name] = array
    state.drop("best/")
    state.drop("model/average")
    if books.periods[-2].stop_reason == "diverged":  # Their values are what ruined it.
        state.drop("optimiser/")
        state.drop("memory/")
        state[RESTARTED] = np.array(books.rounds_completed)
    if books.periods[-2].opened.settings["training"]["aggregator"] != part_name(config.training.aggregator):
        state.drop("memory/")


def _drop_settled_samples(books: Books, state: StoredState) -> None:
    """A period's sampled work stays for as long as its client has pay held for it, or waits for a ruling on it."""
    waiting = {(str(index), number) for index, member in enumerate(books.members) for number in member.open_periods}
    for number in range(1, books.period.number):
        prefix = period_prefix(number)
        state.delete([prefix + name for name in state.names(prefix) if (name.split("/")[0], number) not in waiting])
