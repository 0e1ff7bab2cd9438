"""Take a signed period through its rounds and close it. A fresh run and a resumed one go the same way."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from entire.accounts.holds import Holds
from entire.accounts.keeper import Bookkeeper, keeping_books
from entire.accounts.receipts import Notary
from entire.accounts.result import Progress, latest_progress
from entire.federation.coordinator import Coordinator
from entire.federation.selection import keep_instead, kept_weights
from entire.progress import progress_bar
from entire.runs.checking import run_secret, scrutiny, spot_check
from entire.runs.frozen import release_model, restore_frozen
from entire.runs.job import Job
from entire.runs.judging import Judge
from entire.runs.resuming import note_kernel, stored_settings
from entire.runs.starting import versions
from entire.settings.resolved import ResolvedConfig
from entire.state import Scope
from entire.store.entries import Resumed, RoundEnded, StopAsked, StopReason
from entire.store.state import MODEL_FILE

OnRound: TypeAlias = Callable[[Progress], object]


def conduct(
    job: Job, out: Path, *, progress: bool, resumed_with: list[str] | None = None, on_round: OnRound | None = None
) -> None:
    """The caller holds the folder's lock. `resumed_with` holds the new warnings of a run that is resumed."""
    network = job.network
    with keeping_books(out) as keeper:
        books, state = keeper.books, keeper.ledger.state
        restore_frozen(network, state, out)
        closing, checked, config = None, None, stored_settings(books, job.config)
        job.fleet.attach(Notary(books, out, config.own_key))
        if books.period.closed:
            weights = kept_weights(state, network.layout.buffers)
        else:
            with job.training(Scope(state, "fleet")):
                stop_reason = _run_rounds(job, config, keeper, out, progress, resumed_with, on_round)
                closing, weights = Judge(job, config, books).closing(state, stop_reason)
                checked = spot_check(job, config, books, state, progress=progress)
        model = release_model(network, weights, state)
        with keeper.transaction():
            if closing or state.read_file(MODEL_FILE) is None:
                state.write_file(MODEL_FILE, model)
            if closing and config.training.personalise:
                keep_instead(state, weights)
            if closing:
                Holds(keeper, config.screening).at_close(checked)
                keeper.post(closing)
    job.fleet.settle([member.client for member in books.members])


def _run_rounds(
    job: Job,
    config: ResolvedConfig,
    keeper: Bookkeeper,
    out: Path,
    progress: bool,
    resumed_with: list[str] | None,
    on_round: OnRound | None,
) -> StopReason:
    books, learner = keeper.books, Judge(job, config, keeper.books).learner
    secret = run_secret(job, config, books, out)
    checks = scrutiny(job, config, keeper.ledger.state, secret)
    coordinator = Coordinator(config, keeper, job.fleet, learner, checks, secret)
    with keeper.transaction():
        news = note_kernel(job, keeper.ledger.state)
        if resumed_with is not None:
            keeper.post(Resumed(versions=versions(), warnings=[*resumed_with, *news]))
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


def _means_stop(answer: Any) -> bool:
    """A function that only logs may return a count of characters."""
    return (answer.item() if getattr(answer, "shape", None) == () else answer) is True


def _score(metrics: Mapping[str, float]) -> str:
    if "accuracy" in metrics:
        return f"accuracy {metrics['accuracy']:.1%}, "
    return f"loss {metrics['loss']:.4g}, " if "loss" in metrics else ""
