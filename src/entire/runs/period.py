"""Take a signed period through its rounds and close it. A fresh run and a resumed one go the same way."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from entire.config.resolved import ResolvedConfig
from entire.config.schema import Config
from entire.core.processes import one_blas_thread
from entire.core.progress import progress_bar
from entire.core.randomness import Randomness
from entire.core.state import Scope, State
from entire.ledger import migrations
from entire.ledger.bookkeeper import Bookkeeper, keeping_books
from entire.ledger.books import Books
from entire.ledger.entries import Encoded, PeriodClosed, Resumed, RoundEnded, SpotChecked, StopAsked, StopReason
from entire.ledger.holds import Holds
from entire.ledger.keys import read_secret
from entire.ledger.model_files import model_from_state
from entire.ledger.past_periods import settings_of
from entire.ledger.receipts import ReceiptSigner
from entire.ledger.result import Progress, latest_progress
from entire.ledger.state import MODEL_FILE
from entire.runs.job import Job
from entire.runs.resuming import note_kernel, stored_settings
from entire.runs.starting import versions
from entire.screening.repetition import repeat_all
from entire.screening.samples import Reservoir, kept_samples
from entire.server.coordinator import Coordinator, UpdateChecks
from entire.server.period_evaluation import PeriodEvaluator
from entire.server.selection import PREFIX, best_round, keep_instead, kept_weights

OnRound: TypeAlias = Callable[[Progress], object]


def run_period(
    job: Job, out: Path, *, progress: bool, resumed_with: list[str] | None = None, on_round: OnRound | None = None
) -> None:
    """The caller holds the folder's lock. `resumed_with` holds the new warnings of a run that is resumed."""
    learner = job.learner
    with keeping_books(out) as keeper, one_blas_thread():
        books, state = keeper.books, keeper.ledger.state
        learner.load(state, out)
        _note_start(job, keeper, resumed_with)
        closing, checked, config = None, None, stored_settings(books, job.config)
        job.fleet.attach(ReceiptSigner(books, out, config.own_key))
        if books.period.closed:
            weights = kept_weights(state, learner.layout.buffers)
        else:
            with job.fleet.training(Scope(state, "fleet")):
                stop_reason = _run_rounds(job, config, keeper, out, progress, on_round)
                evaluator = PeriodEvaluator(learner, job.fleet, config, books)
                closing, weights = evaluator.closing(state, stop_reason, alone=job.compares_alone)
                checked = _spot_check(job, config, books, state, progress=progress)
        model = learner.save(weights, state)
        with keeper.transaction():
            if closing or state.read_file(MODEL_FILE) is None:
                state.write_file(MODEL_FILE, model)
            if closing and config.training.personalise:
                keep_instead(state, weights)
            if closing:
                Holds(keeper, config.screening).at_close(checked)
                keeper.post(closing)
    job.fleet.settle(books.members.client.tolist())


def _note_start(job: Job, keeper: Bookkeeper, resumed_with: list[str] | None) -> None:
    with keeper.transaction() as books:
        if books.opened.encoding is None and job.encoding is not None:
            keeper.post(Encoded(encoding=job.encoding))
        if not books.period.closed:
            migrations.drop_optimiser_state(books, keeper.ledger.state)
            news = note_kernel(job, keeper.ledger.state)
            if resumed_with is not None:
                keeper.post(Resumed(versions=versions(), warnings=[*resumed_with, *news]))


def _run_rounds(
    job: Job, config: ResolvedConfig, keeper: Bookkeeper, out: Path, progress: bool, on_round: OnRound | None
) -> StopReason:
    books, state, screening = keeper.books, keeper.ledger.state, config.screening
    if books.period.stop_asked:
        return books.period.end_reason
    secret = _secret(job, config, books, out)
    checks = UpdateChecks(
        job.learner.screen(config, state, secret) if screening.enabled else None,
        Reservoir(screening.spot_checks, state, secret, config.period.number) if screening.spot_checks else None,
    )
    coordinator = Coordinator(config, keeper, job.fleet, job.learner, checks, secret)
    with progress_bar("Round", books.period.last_round, books.rounds_completed, shown=progress) as advance:
        latest: dict[str, float] = {}

        def after_round(ended: RoundEnded) -> None:
            latest.update(ended.metrics)
            pay = books.period.committed / 10**books.opened.decimals
            advance(f"{_score(latest)}pay {pay:,.2f} of {config.contracts.budget:,g}")
            if on_round and _means_stop(on_round(latest_progress(books))):
                with keeper.transaction():
                    keeper.post(StopAsked())

        return coordinator.run(after_round)


def _secret(job: Job, config: Config, books: Books, out: Path) -> Randomness:
    """A simulation repeats. Its secret follows from everyone's first examples, which no client is sent."""
    if job.needs_secret:
        return read_secret(out, books.secret_mark)
    return Randomness(hashlib.sha256(f"{config.seed}/{books.periods[0].opened.data_digest}".encode()).digest())


def _spot_check(job: Job, config: ResolvedConfig, books: Books, state: State, *, progress: bool) -> SpotChecked | None:
    """Only a simulation has the clients' examples at hand."""
    if job.fleet.is_real or not (config.screening.spot_checks and migrations.is_repeatable(books.period)):
        return None
    checked, mismatches, local = [], {}, config.training.local
    with progress_bar("Spot checks", len(books.members), shown=progress) as advance:
        for index, member in enumerate(books.members):
            samples = kept_samples(state, index, job.learner.layout.buffers, books.period.number)
            work = None if member.left else job.fleet.work_of(member.client)
            if repeats := repeat_all(work, local, samples, job.learner.distance) if work else []:
                checked.append(index)
            if rounds := sorted(repeat.round for repeat in repeats if not repeat.match):
                mismatches[index] = rounds
            advance()
    return SpotChecked(indexes=checked, mismatches=mismatches)


def _means_stop(answer: Any) -> bool:
    """A function that only logs may return a count of characters."""
    return (answer.item() if getattr(answer, "shape", None) == () else answer) is True


def _score(metrics: Mapping[str, float]) -> str:
    if "accuracy" in metrics:
        return f"accuracy {metrics['accuracy']:.1%}, "
    if "concordance" in metrics:
        return f"concordance {metrics['concordance']:.3f}, "
    return f"loss {metrics['loss']:.4g}, " if "loss" in metrics else ""


def close_from_ledger(folder: Path, warnings: Sequence[str] = ()) -> bool:
    """Close an open period without its job, and so without a last evaluation. Says whether it was open."""
    with keeping_books(folder) as keeper, keeper.transaction() as books:
        if (period := books.period).closed:
            return False
        state = keeper.ledger.state
        model = model_from_state(books.opened, kept_weights(state, state.names("model/buffers/")), state)
        if model is None:
            state.drop(f"{MODEL_FILE}/")
        else:
            state.write_file(MODEL_FILE, model)
        if warnings:
            keeper.post(Resumed(versions=versions(), warnings=list(warnings)))
        Holds(keeper, settings_of(period).screening).at_close(None)
        best = best_round(state)
        keeper.post(PeriodClosed(stop_reason=period.end_reason, metrics=_known_metrics(books, best), best_round=best))
    return True


def _known_metrics(books: Books, best: int | None) -> dict[str, float]:
    """Of the saved model, if its round happened to be evaluated."""
    period = books.period
    if not period.rounds:
        return period.opened.start_metrics
    ended = period.rounds[-1 if best is None else best - period.rounds_before - 1]
    sound = best is not None or ended.stop_reason != "diverged"
    return {name: value for name, value in ended.metrics.items() if sound and not name.startswith(PREFIX)}
