"""Add a period to a run: its settings, its money, and the entries that open it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from entire.config.loading import changed, dotted, given_parts, load_config
from entire.config.schema import FIXED, Config
from entire.contracts.money import amount, as_budget, check_countable, to_units
from entire.core.errors import InputError
from entire.core.randomness import Randomness
from entire.core.text import money
from entire.ledger.bookkeeper import keeping_books
from entire.ledger.books import Books
from entire.ledger.folder import SECRET, STATEMENT
from entire.ledger.keys import keep_or_renew_secret
from entire.ledger.past_periods import settings_of
from entire.ledger.project import find_project
from entire.runs.inherited_settings import anchored, inherited
from entire.runs.job import Job, JobBuilder
from entire.runs.signup import sign_period
from entire.runs.starting import carry_over
from entire.server.offer import Offer
from entire.server.privacy.past_periods import foreseeable_leftover
from entire.server.privacy.policy import privacy_policy
from entire.server.selection import kept_weights


@dataclass(frozen=True)
class PeriodSettings:
    """A later period's settings, whose budget is what its menu may spend, and its new money in minor units."""

    config: Config
    added: int
    warnings: list[str]


def check_next_period(books: Books, number: int, out: Path) -> None:
    latest = books.period.number
    if not books.period.closed:
        raise InputError(
            f"Period {latest} of the run in {out} is not finished, so period {number} cannot be run. Resume period "
            f"{latest}, or end it with `entire stop {out}`."
        )
    if number != latest + 1:
        raise InputError(
            f"The run in {out} has ended period {latest}, so period {number} cannot be run. The next is {latest + 1}."
        )


def period_settings(books: Books, requested: Config, out: Path) -> PeriodSettings:
    config, decimals = _with_fixed(books, requested, out), books.opened.decimals
    if config.period.top_up is None:
        raise InputError(
            f"Period {len(books.periods) + 1} needs its new money: top_up= from Python, or period.top_up. "
            "With 0 it spends what is left."
        )
    added, left, warnings = to_units(config.period.top_up, decimals), books.left, []
    check_countable(books.budget + added, decimals)
    if not privacy_policy(config).may_react_to_replies and (left := foreseeable_leftover(books)) < books.left:
        unused, whole = (money(amount(units, decimals)) for units in (books.left - left, books.left))
        warnings.append(
            f"Of the {whole} that was left, {unused} stays out of this period's menu and remains yours: under "
            "[privacy] its size would tell who was invited."
        )
    if not added + left:
        raise InputError(f"The run in {out} has no money left for a period, and none is added. Add some.")
    budget = {"contracts.budget": as_budget(added + left, decimals), "period.number": len(books.periods) + 1}
    return PeriodSettings(changed(config, budget), added, warnings)


def _with_fixed(books: Books, requested: Config, out: Path) -> Config:
    before = settings_of(books.period)
    if requested.privacy and not before.privacy:
        raise InputError(
            f"The run in {out} has trained without [privacy], and no later period can give a guarantee for that "
            "model. Remove the section, or start a new run."
        )
    if before.privacy and not requested.privacy:
        requested = changed(requested, {"privacy": before.privacy.model_dump()})
    stored = dict(dotted(before.model_dump(mode="json")))
    asked = dict(dotted(requested.model_dump(mode="json", exclude_unset=True)))
    for key in FIXED:
        if asked.get(key) not in (None, stored.get(key)):
            raise InputError(
                f"The run in {out} has {key} = {stored.get(key)!r:.80}, not {asked[key]!r:.80}, and that stays the "
                "same in all its periods. Leave it as it was, or start a new run."
            )
    parts, optimiser = given_parts(requested), stored["training.server_optimiser"]
    if optimiser.startswith("<") and "training.server_optimiser" not in parts:
        raise InputError(f"The run in {out} was started with server_optimiser={optimiser}. Pass that object again.")
    return changed(requested, {key: stored[key] for key in FIXED if stored.get(key) is not None} | parts)


def open_period(
    job: Job, offer: Offer, settings: PeriodSettings, builder: JobBuilder, out: Path
) -> tuple[Offer, list[str]]:
    """Returns the offer as it was put, and the warnings.

    The caller holds the folder's lock. Nothing is written until sign-up has succeeded.
    """
    with keeping_books(out) as keeper:
        books, state, learner, config = keeper.books, keeper.ledger.state, job.learner, job.config
        learner.load(state, out)
        signing = sign_period(job, offer, builder, out, books, kept_weights(state, learner.layout.buffers))
        warnings, mark = [*settings.warnings, *signing.period.warnings], None
        if job.needs_secret:
            mark = keep_or_renew_secret(out, books.secret_mark)
        renewed = mark not in (None, books.secret_mark)
        if renewed and books.secret_mark:
            warnings.append(f"{SECRET} was missing or damaged, so this period has a new one, and a fresh screen.")
        screen = learner.screen(config, {}, Randomness.from_seed(config.seed)) if config.screening.enabled else None
        opened = {"added": settings.added, "warnings": warnings, "secret_mark": mark if renewed else None}
        with keeper.transaction():
            (out / STATEMENT).unlink(missing_ok=True)  # Better none than one that is out of date.
            keeper.post(signing.period.model_copy(update=opened))
            keeper.post(signing.signed)
            if renewed or not (screen and screen.can_go_on_from(state)):
                state.drop("screen/")
            carry_over(signing.config, books, state, learner)
    return signing.offer, warnings


def next_period(books: Books, out: Path, config_file: Path | None, changes: Mapping[str, Any]) -> PeriodSettings:
    """The settings that the next period would have, for its offer. It writes nothing."""
    if books.has_given_menu:
        raise InputError(f"The run in {out} gets its menus from Python, so no file or ledger says what it will offer.")
    if not books.is_configured:
        if config_file is None:
            raise InputError(f"The run in {out} is on Flower. Name the configuration that its next period will have.")
        requested, warnings = changed(load_config(config_file), changes), list[str]()
        is_numbered = requested.period.number > 1
    elif config_file:
        raise InputError(f"`entire extend` reads no {config_file}. Leave it out, and give the same --set as to that.")
    elif "period.top_up" not in changes:
        raise InputError("Give the next period's new money, as --set period.top_up=50. With 0 it spends what is left.")
    else:
        requested, warnings = inherited(books, anchored(changes))
        requested, moved = find_project(books.opened.project, requested, out)
        warnings, is_numbered = warnings + moved, "period.number" in changes
    check_next_period(books, requested.period.number if is_numbered else books.period.number + 1, out)
    settings = period_settings(books, requested, out)
    return replace(settings, warnings=[*warnings, *settings.warnings])
