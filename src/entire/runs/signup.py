"""A period's sign-up: check the job, ask the clients, and settle every setting. It writes nothing."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from entire.config.resolved import ResolvedConfig
from entire.config.schema import Config
from entire.contracts.menu import Menu
from entire.contracts.size_menus import SizeMenus
from entire.core.text import listed
from entire.core.weights import Weights
from entire.evaluation.metrics import finite
from entire.ledger import entries
from entire.ledger.books import Books
from entire.ledger.database import FORMAT_VERSION
from entire.runs.job import Job, JobBuilder
from entire.runs.resuming import module_digests
from entire.server import recipes
from entire.server.fleet import Answer
from entire.server.offer import Offer, refuse_terms_over_budget
from entire.server.offer_advice import OfferCoverage, offer_warnings
from entire.server.privacy.policy import privacy_policy
from entire.server.signup import Registrar, ask_clients
from entire.server.vouching import misspelling_warnings

_UNSCREENED = "screening.enabled is false, so any well-formed update is used."


@dataclass(frozen=True)
class Signing:
    """A signed period: its two entries, its settings, the weights that it starts from, and what it offered."""

    period: entries.PeriodOpened
    signed: entries.SignedUp
    config: ResolvedConfig
    weights: Weights
    offer: Offer


def sign_period(
    job: Job, offer: Offer, builder: JobBuilder, out: Path, books: Books | None = None, carried: Weights | None = None
) -> Signing:
    """A later period has the `books` so far, and the model that is `carried` over."""
    config, learner, registrar = job.config, job.learner, Registrar(job.config, offer.menu)
    budget, limits = registrar.budget, learner.check(config)
    if grows := learner.layout.grows:
        recipes.check_growing(config)
    refuse_terms_over_budget(config, offer)
    blind_spots = learner.unchecked(config) if config.screening.enabled else [_UNSCREENED]
    offer, answers = ask_clients(job.fleet, offer)
    sign_up = registrar.sign_up(answers, offer)

    model = learner.facts()
    model = replace(model, own_loop=model.own_loop or any(one.own_loop for one in answers), grows=grows)
    federation = recipes.Federation(sign_up.signed, model, books.rounds_completed if books else 0, bool(offer.by_size))
    resolved, recipe_warnings = recipes.resolve(config, federation, out)
    weights = carried or learner.first_weights(resolved)
    coverage = OfferCoverage(federation.cohort, sign_up.signed.scale)
    # A simulation of honest clients need not hear what its screen would miss.
    expects_cheats = job.fleet.is_real or model.has_reference or any(config.population.cheats.values())
    warnings = [
        *job.warnings,
        *limits,
        *_audit_warnings(offer),
        *_size_warnings(config, offer, is_real=job.fleet.is_real),
        *privacy_policy(config).warnings,
        *(blind_spots if config.screening.enabled and expects_cheats else ()),
        *recipe_warnings,
        *_refusal_warnings(offer, answers),
        *_sign_up_warnings(config, federation, len(answers), offer),
        # Whoever designed the menu beforehand did so for whole runs, and gets the scale in the result.
        *(offer_warnings(config, offer, coverage) if builder.menu is None else ()),
    ]
    period = entries.PeriodOpened(
        added=budget,
        capped=registrar.capped,
        rounds=config.training.rounds,
        settings=resolved.model_dump(mode="json"),
        menus=[
            _offered_menu(offer),
            *itertools.starmap(_by_type, itertools.zip_longest(offer.repriced, offer.by_size[1:])),
        ],
        start_metrics=finite(learner.evaluate(weights)),
        noise=sign_up.noise,
        data_digest=job.data_digest,
        unchecked=blind_spots,
        training_path=learner.training_path,
        modules=module_digests(config),
        warnings=warnings,
        requested=builder.to_inherit(),
        menu_given=builder.menu is not None,
        format=FORMAT_VERSION,
        sizes=list(map(offer.size_place, sign_up.signed.clients)) if offer.by_size else [],
    )
    return Signing(period, sign_up.signed, resolved, weights, offer)


def _by_type(menu: Menu, by_size: SizeMenus | None = None) -> entries.OfferedMenu:
    return entries.OfferedMenu(
        market={name: np.asarray(value).tolist() for name, value in vars(menu.market).items()},
        budget=menu.budget,
        mechanism=menu.mechanism,
        by_type=entries.Items.of(menu),
        by_size=entries.MenusBySize.of(by_size) if by_size else None,
    )


def _offered_menu(offer: Offer) -> entries.OfferedMenu:
    besides: dict[str, Any] = {
        "on_offer": None if offer.items is offer.menu else entries.Items.of(offer.items),
        "epsilons": list(offer.calibration.epsilons.items()),
        "agreements": offer.agreements if offer.agreements.deals else None,
    }
    return entries.OfferedMenu(**dict(_by_type(offer.menu, *offer.by_size[:1])) | besides)


def _refusal_warnings(offer: Offer, answers: Sequence[Answer]) -> list[str]:
    refused = defaultdict(list)
    for answer in answers:
        name = answer.payee and answer.payee.name
        if not answer.participation and (why := offer.listing_for(answer.client, name or "").refusal):
            refused[why].append(name or answer.client)
    return [f"Refused for this period: {listed(sorted(names))}. For each, {why}." for why, names in refused.items()]


def _audit_warnings(offer: Offer) -> list[str]:
    failed = sorted({violation.check.replace("_", " ") for violation in offer.audit.violations})
    return [f"The menu fails its audit ({', '.join(failed)}). Clients pick what suits them."] if failed else []


def _size_warnings(config: Config, offer: Offer, *, is_real: bool) -> list[str]:
    """Only for an operator who has done something to be paying by size."""
    contracts = config.contracts
    expects = (
        config.market.size_exponent or "by_size" in contracts.model_fields_set or (is_real and offer.sizes.counted)
    )
    unread = "contracts.sizes is for real partners. A simulation vouches for the true sizes."
    of_list = misspelling_warnings(config, offer.profiles) if is_real else [unread] if contracts.sizes else []
    return [*(offer.size_notes if expects else ()), *of_list]


def _sign_up_warnings(config: Config, federation: recipes.Federation, asked: int, offer: Offer) -> list[str]:
    warnings, expected = [], offer.agreements.clients if offer.agreements.deals else offer.menu.market.clients
    warnings += [f"There are terms for {name!r}, but no such client came." for name in offer.absent]
    if asked != expected:
        warnings.append(f"The menu was designed for {expected:,} clients, but {asked:,} were asked.")
    if (updates := federation.cohort * config.training.rounds) < federation.clients:
        warnings.append(
            f"The budget buys about {updates:.2g} updates from {federation.clients:,} clients, so many will never "
            "be invited. Raise contracts.budget."
        )
    if any(terms.reward * 10**config.contracts.currency_decimals < 10 for terms in federation.signed.terms):
        warnings.append("Some rewards are under ten coins, so rounding eats them. Raise contracts.currency_decimals.")
    return warnings
