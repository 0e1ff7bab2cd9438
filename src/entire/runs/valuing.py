"""`entire.value`: what each client adds to the model. A simulation works it out when it is first asked."""

import os
from collections.abc import Iterator
from pathlib import Path

from entire.core.errors import InputError
from entire.core.files import given_path
from entire.core.processes import one_blas_thread
from entire.core.progress import progress_bar
from entire.evaluation.predictions import EvaluationResult
from entire.evaluation.values import Retrained
from entire.ledger.bookkeeper import keeping_books, read_books, reading
from entire.ledger.books import Books
from entire.ledger.entries import Valuation, Valued
from entire.ledger.folder import locked, require_writable
from entire.ledger.values import NO_SUMS, NO_TEST, Values, needs_working_out, refuse_values, repeats_of, values_of
from entire.runs.builders.configured import ConfiguredBuilder
from entire.runs.job import Job
from entire.runs.outputs import refresh_outputs
from entire.runs.resuming import refuse_other_job, settings_to_resume, stored_settings
from entire.runs.retraining import Retraining
from entire.server.period_evaluation import PeriodEvaluator
from entire.server.selection import kept_weights
from entire.server.valuation import valuation


def value(
    folder: str | os.PathLike[str], *, retrain: bool = False, repeats: int | None = None, progress: bool = False
) -> Values:
    """For each client of a run: the rise in held-out loss without it, beside what it earned. No money moves.

    With `retrain`, a simulation trains the model again without each client, and takes the mean of `repeats` that
    differ in their luck. What is worked out is kept in the ledger.
    """
    books = read_books(out := given_path(folder))
    refuse_values(books, wanted := repeats_of(books, retrain, repeats))
    if needs_working_out(books, wanted):
        builder = ConfiguredBuilder()
        config, _ = builder.locate(books, settings_to_resume(books, builder, out), out)
        refuse_other_job(job := builder.build(config, books), books, out)
        books = add_values(job, out, retrain=retrain, repeats=repeats, progress=progress)
    return values_of(books)


def add_values(job: Job, out: Path, *, retrain: bool, repeats: int | None, progress: bool) -> Books:
    require_writable(out, "no values were worked out")
    with locked(out), keeping_books(out) as keeper, one_blas_thread():
        books, state, learner = keeper.books, keeper.ledger.state, job.learner
        refuse_values(books, has_job=True)
        if not needs_working_out(books, repeats := repeats_of(books, retrain, repeats)):
            return books
        learner.load(state, out)
        weights, config = kept_weights(state, learner.layout.buffers), stored_settings(books, job.config)
        found = books.period.valuation or valuation(learner, job.fleet, config, books, state, weights)
        if retrain:
            unexplained = {one.client for one in (found.clients if found else ()) if not one.explained}
            found = _retrained(job, books, out, unexplained, repeats, progress)
        if found is None:
            raise InputError(f"{NO_SUMS} Retraining needs only a test set.")
        with keeper.transaction():
            keeper.post(Valued(valuation=found))
    refresh_outputs(out, books, "The values were stored")
    return books


def _retrained(job: Job, books: Books, out: Path, unexplained: set[str], repeats: int, progress: bool) -> Valuation:
    """The model with everyone is trained again too, so that nothing else differs."""
    learner, config = job.learner, stored_settings(books, job.config)
    first, evaluator = (
        learner.evaluate(learner.first_weights(config)),
        PeriodEvaluator(learner, job.fleet, config, books),
    )
    if "loss" not in first:
        raise InputError(NO_TEST)
    start, end = books.periods[0].opened.start_metrics.get("loss"), books.period.latest_metrics.get("loss")
    if not books.is_configured and start and end and abs(first["loss"] - end) < abs(first["loss"] - start):
        raise InputError("This model has been trained already. For retraining, pass it as it was before the run.")
    with reading(out) as ledger:
        history = list(ledger.unread())
    clients = [one.client for one in books.members if one.delivered and one.client in job.clients]
    with progress_bar("Retraining", repeats * (1 + len(clients)), shown=progress) as advance:

        def results(without: str | None) -> Iterator[EvaluationResult]:
            for luck in range(repeats):
                weights = Retraining(job, history, without, luck).weights()
                result = learner.examine(weights, evaluator.personal_parts(weights, slopes=bool(learner.table_shape)))
                assert result
                advance()
                yield result

        found = Retrained(list(results(None)), learner.test_owners, unexplained, config.training.class_weights)
        for client in clients:
            found.add(client, list(results(client)))
    return found.valuation()
