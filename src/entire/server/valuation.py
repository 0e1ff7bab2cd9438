"""Estimate each client's value, from one exchange of sums at a period's close."""

import numpy as np

from entire.config.resolved import ResolvedConfig
from entire.core.groups import rows_by_owner
from entire.core.state import Scope, State
from entire.core.weights import Weights
from entire.evaluation.assessment import Request
from entire.evaluation.readout import Summing, Sums
from entire.evaluation.values import bounded, estimated
from entire.ledger.books import Books
from entire.ledger.entries import Valuation
from entire.ledger.values import is_private
from entire.server.fleet import Fleet
from entire.server.learner import Learner

MOST_AT_CLOSE = 50  # Simulated clients. The values of more are worked out only when they are asked for.


def is_due_at_close(books: Books) -> bool:
    """Real clients are gone afterwards, and so are a Python call's objects. A table's report draws the values."""
    is_cheap = len(books.members) <= MOST_AT_CLOSE
    is_wanted = not books.is_configured or "features" in (books.opened.encoding or {})
    return len(books.members) > 1 and not is_private(books) and (books.is_real or (is_cheap and is_wanted))


def valuation(
    learner: Learner, fleet: Fleet, config: ResolvedConfig, books: Books, state: State, weights: Weights
) -> Valuation | None:
    """It is scored on the server's test set if there is one, and else on the clients' held-out examples."""
    members = {
        member.client: member for member in books.members if member.delivered > member.failed and not member.left
    }
    if len(members) < 2:
        return None
    request = Request(local=config.training.local, min_count=config.data.min_count)
    held_out = _of_the_test_set(learner, weights, request)
    told = dict(fleet.value_sums(weights, request.model_copy(update={"evaluate": not held_out}), list(members)))

    def each(part: str) -> dict[str, Sums]:
        found = ((client, getattr(told[client], part)) for client in sorted(told.keys() & members.keys()))
        return {client: bounded(sums, members[client].examples) for client, sums in found if sums}

    below = learner.learnt_below(weights, Scope(state, "optimiser"), each("line"))
    return estimated(each("training"), held_out or each("held_out"), request.min_count, below)


def _of_the_test_set(learner: Learner, weights: Weights, request: Request) -> dict[str, Sums]:
    if (readout := learner.readout(weights)) is None:
        return {}
    owners = np.full(len(readout.terms[0]), "") if readout.owners is None else readout.owners
    summing = Summing(1, request.local.class_weights, request.local.personalise and readout.owners is not None)
    each = {
        name: summing.sums(readout, rows, is_held_out=True) for name, rows in zip(*rows_by_owner(owners), strict=True)
    }
    return {name: sums for name, sums in each.items() if sums}
