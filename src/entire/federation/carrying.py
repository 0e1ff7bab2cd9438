"""Carry the training state over from a closed period to the one that has just opened."""

import numpy as np

from entire.accounts.books import Books
from entire.aggregation.global_model import RESTARTED, GlobalModel, initial_state
from entire.aggregation.method import Method
from entire.federation.coordinator import signed_columns
from entire.federation.selection import kept_weights
from entire.screening.samples import period_prefix
from entire.settings.resolved import ResolvedConfig
from entire.settings.training import part_name
from entire.store.state import StoredState
from entire.weights import Layout


def carry_over(config: ResolvedConfig, books: Books, state: StoredState, layout: Layout) -> None:
    """The period starts from the model that the last one saved. Call it in the transaction that opens it."""
    for name, array in initial_state(kept_weights(state, layout.buffers)).items():
        state[name] = array
    state.drop("best/")
    state.drop("model/average")
    if books.periods[-2].stop_reason == "diverged":  # Their values are what ruined it.
        state.drop("optimiser/")
        state.drop("memory/")
        state[RESTARTED] = np.array(books.rounds_completed)
    if books.periods[-2].opened.settings["training"]["aggregator"] != part_name(config.training.aggregator):
        state.drop("memory/")
    method = Method.of(config, books.period.opened.noise)
    GlobalModel(method, config.training, layout, signed_columns(books)[2], state).reweigh()
    _drop_settled_samples(books, state)


def _drop_settled_samples(books: Books, state: StoredState) -> None:
    """A period's sampled work stays for as long as its client has pay held for it, or waits for a ruling on it."""
    waiting = {(str(index), number) for index, member in enumerate(books.members) for number in member.open_periods}
    for number in range(1, books.period.number):
        prefix = period_prefix(number)
        state.delete([prefix + name for name in state.names(prefix) if (name.split("/")[0], number) not in waiting])
