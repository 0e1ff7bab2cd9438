"""Start a run, resume it or add a period to it, and take that period to its end. Every door comes through here."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from entire.core.errors import InputError
from entire.core.files import given_path
from entire.ledger import migrations
from entire.ledger.bookkeeper import checked_books
from entire.ledger.books import Books
from entire.ledger.folder import has_run, locked, refuse_if_used, require_run, require_writable
from entire.ledger.result import Result
from entire.runs.extending import check_next_period, open_period, period_settings
from entire.runs.job import JobBuilder, OtherDataError
from entire.runs.outputs import has_model_file, write_outputs
from entire.runs.period import OnRound, close_from_ledger, run_period
from entire.runs.resuming import (
    module_warnings,
    refuse_other_door,
    refuse_other_job,
    refuse_other_menu,
    refuse_other_tensors,
    settings_to_resume,
)
from entire.runs.signup import sign_period
from entire.runs.starting import start
from entire.server.offer import Offer

_READ_OTHERWISE = (
    "An earlier release began this period, and its files now give other examples than they did then. So the period "
    "ends here, with its money and its model intact. Go on with `entire extend`."
)


def start_or_resume(
    builder: JobBuilder,
    out: Path,
    *,
    resume: bool = False,
    progress: bool = False,
    report: bool = True,
    on_offer: Callable[[Offer], None] = lambda _: None,
    on_warnings: Callable[[Sequence[str]], None] = lambda _: None,
    on_round: OnRound | None = None,
) -> Result:
    """`on_offer` is called once a new period is signed, and `on_warnings` before the rounds of any period.

    A builder that asks for a later period than the first always resumes, so its call can be repeated after a crash.
    """
    if not (on_round is None or callable(on_round)):
        raise InputError(f"on_round is a {type(on_round).__name__}. Give a function, which gets each round's figures.")
    runner = PeriodRunner(builder, out, progress, report, on_offer, on_warnings, on_round)
    if builder.config.period.number > 1:
        require_run(out)
    elif not (resume and has_run(out)):
        return runner.start()
    with locked(out):
        books = checked_books(out)
        refuse_other_door(books, builder, out)
        number = builder.period(books)
        if number == books.period.number:
            return runner.resume(books)
        check_next_period(books, number, out)
        return runner.extend(books)


@dataclass(frozen=True)
class PeriodRunner:
    """One call's way through a period. To resume or extend, the caller holds the folder's lock."""

    builder: JobBuilder
    out: Path
    progress: bool = False
    report: bool = True
    on_offer: Callable[[Offer], None] = lambda _: None
    on_warnings: Callable[[Sequence[str]], None] = lambda _: None
    on_round: OnRound | None = None

    def start(self) -> Result:
        builder, out = self.builder, self.out
        if builder.config.period.top_up is not None:
            raise InputError(
                "period.top_up is the new money of a later period. Give that period's number too, or remove it."
            )
        refuse_if_used(out)
        job = builder.build(builder.config)
        offer = builder.offer(job.config, progress=self.progress)
        signing = sign_period(job, offer, builder, out)
        while again := builder.refitted(job, signing.signed.clients):
            job, signing = again, sign_period(again, offer, builder, out)
        told = start(job, signing, builder, out)
        self.on_offer(signing.offer)
        self.on_warnings(told)
        with locked(out):
            run_period(job, out, progress=self.progress, on_round=self.on_round)
            return write_outputs(out, report=self.report)

    def resume(self, books: Books) -> Result:
        builder, out, known = self.builder, self.out, books.period.warnings
        config, news = builder.locate(books, settings_to_resume(books, builder, out), out)
        refuse_other_menu(builder.menu, books, out)
        news += module_warnings(books, config)
        news += [] if books.period.closed else migrations.optimiser_warnings(books.period)
        self.on_warnings([*known, *(warning for warning in news if warning not in known)])
        if books.period.closed and not builder.has_job(config):
            migrations.migrate(out)
            if has_model_file(out):
                return write_outputs(out, report=self.report)
        try:
            job = builder.build(config, books)
            refuse_other_job(job, books, out)
        except OtherDataError:
            if not (migrations.may_read_files_otherwise(books) and builder.has_job(config)):
                raise
            close_from_ledger(out, [_READ_OTHERWISE])
        else:
            run_period(job, out, progress=self.progress, resumed_with=news, on_round=self.on_round)
        result = write_outputs(out, report=self.report)
        self.on_warnings([warning for warning in result.warnings if warning not in (*known, *news)])
        return result

    def extend(self, books: Books) -> Result:
        builder, out = self.builder, self.out
        require_writable(out, "no period was added")
        requested, news = builder.locate(books, builder.requested(books), out)
        settings = period_settings(books, requested, out)
        job = builder.build(settings.config, books)
        refuse_other_tensors(job, books, out)
        offer = builder.offer(job.config, books, progress=self.progress)
        offer, told = open_period(job, offer, settings, builder, out)
        self.on_offer(offer)
        self.on_warnings(
            [*news, *migrations.split_warnings(books), *migrations.optimiser_warnings(books.period), *told]
        )
        run_period(job, out, progress=self.progress, on_round=self.on_round)
        return write_outputs(out, report=self.report)


def run_from_python(builder: JobBuilder, out: str | os.PathLike[str], **options: Any) -> Result:
    """`start_or_resume`, with Python's own warnings, which point at the user's call."""
    told: list[str] = []
    result = start_or_resume(builder, given_path(out), on_warnings=told.extend, **options)
    if result.stop_reason == "diverged":
        told.append(f"The model diverged in round {result.rounds_completed}.")
    for warning in dict.fromkeys([*result.warnings, *told]):
        warnings.warn(warning, stacklevel=3)
    return result
