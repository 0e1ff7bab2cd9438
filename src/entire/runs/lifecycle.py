"""Start a run, resume it or add a period to it, and take that period to its end. Every door comes through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from entire.accounts.books import Books
from entire.accounts.keeper import checked_books
from entire.accounts.result import Result
from entire.errors import InputError
from entire.federation.fleet import Offer
from entire.runs.conducting import OnRound, conduct
from entire.runs.extending import check_next_period, open_period, period_settings
from entire.runs.job import Door
from entire.runs.outputs import has_model_file, write_outputs
from entire.runs.resuming import (
    module_warnings,
    refuse_other_door,
    refuse_other_job,
    refuse_other_tensors,
    settings_to_resume,
)
from entire.runs.signing import sign_period
from entire.runs.starting import start
from entire.store.folder import has_run, locked, refuse_if_used, require_run, require_writable
from entire.store.migration import migrate


def start_or_resume(
    door: Door,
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

    A door that asks for a later period than the first always resumes, so its call can be repeated after a crash.
    """
    if not (on_round is None or callable(on_round)):
        raise InputError(f"on_round is a {type(on_round).__name__}. Give a function, which gets each round's figures.")
    course = Course(door, out, progress, report, on_offer, on_warnings, on_round)
    if door.config.period.number > 1:
        require_run(out)
    elif not (resume and has_run(out)):
        return course.start()
    with locked(out):
        books = checked_books(out)
        refuse_other_door(books, door, out)
        number = door.period(books)
        if number == books.period.number:
            return course.resume(books)
        check_next_period(books, number, out)
        return course.extend(books)


@dataclass(frozen=True)
class Course:
    """One call's way through a period. To resume or extend, the caller holds the folder's lock."""

    door: Door
    out: Path
    progress: bool = False
    report: bool = True
    on_offer: Callable[[Offer], None] = lambda _: None
    on_warnings: Callable[[Sequence[str]], None] = lambda _: None
    on_round: OnRound | None = None

    def start(self) -> Result:
        door, out = self.door, self.out
        if door.config.period.top_up is not None:
            raise InputError(
                "period.top_up is the new money of a later period. Give that period's number too, or remove it."
            )
        refuse_if_used(out)
        job = door.prepare(door.config)
        offer = door.offer(job.config, progress=self.progress)
        signing = sign_period(job, offer, door, out)
        while again := door.refitted(job, signing.signed.clients):
            job, signing = again, sign_period(again, offer, door, out)
        warnings = start(job, signing, door, out)
        self.on_offer(offer)
        self.on_warnings(warnings)
        with locked(out):
            conduct(job, out, progress=self.progress, on_round=self.on_round)
            return write_outputs(out, report=self.report)

    def resume(self, books: Books) -> Result:
        door, out, known = self.door, self.out, books.period.warnings
        config, news = door.locate(books, settings_to_resume(books, door, out), out)
        door.check_resumable(books, out)
        news += module_warnings(books, config)
        self.on_warnings([*known, *(warning for warning in news if warning not in known)])
        if books.period.closed and not door.has_job(config):
            migrate(out)
            if has_model_file(out):
                return write_outputs(out, report=self.report)
        job = door.prepare(config, books)
        refuse_other_job(job, books, out)
        migrate(out, job.encoding)
        conduct(job, out, progress=self.progress, resumed_with=news, on_round=self.on_round)
        return write_outputs(out, report=self.report)

    def extend(self, books: Books) -> Result:
        door, out = self.door, self.out
        require_writable(out, "no period was added")
        requested, news = door.locate(books, door.requested(books), out)
        settings = period_settings(books, requested, out)
        job = door.prepare(settings.config, books)
        refuse_other_tensors(job, books, out)
        offer = door.offer(job.config, books, progress=self.progress)
        migrate(out, job.encoding)
        warnings = open_period(job, offer, settings, door, out)
        self.on_offer(offer)
        self.on_warnings([*news, *warnings])
        conduct(job, out, progress=self.progress, on_round=self.on_round)
        return write_outputs(out, report=self.report)
