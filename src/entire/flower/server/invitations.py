"""Inviting partners, and what sign-up needs to know of those who were invited."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from entire.config.schema import Config
from entire.contracts.configured import configured_menu
from entire.contracts.menu import bound_by_budget, offers_choice
from entire.core.errors import InputError
from entire.core.files import keep_private, make_folder, write_whole
from entire.flower.plan import Invitation, Plan, Prices, Proposal
from entire.flower.superlink.certificates import ensure_certificate
from entire.ledger.bookkeeper import checked_books
from entire.ledger.books import Books
from entire.ledger.folder import ALL_OF_A_RUN, CERTIFICATE, TLS_KEY, check_destination, has_run, refuse_if_used
from entire.ledger.keys import fingerprint, signing_key
from entire.ledger.roster import Partner, Roster, digest
from entire.reporting.menus import audit_lines
from entire.server.offer import Offer, make_offer, refuse_terms_over_budget
from entire.server.vouching import expected_profiles

_LONGEST_NAME = 100


@dataclass(frozen=True)
class Invited:
    """The partners of `entire serve`, and the plan that they are sent."""

    roster: Roster
    plan: Plan

    def leavers(self) -> set[str]:
        """The ids of those who have run `entire leave`."""
        return {fingerprint(one.public_key) for one in self.roster.partners() if one.public_key and one.left}

    def excused(self) -> set[str]:
        """The names of those whom sign-up need not wait for."""
        roster = self.roster
        return {one.name for one in roster.partners() if one.left} | (roster.absent.keys() - roster.expected_again)

    def refusers(self) -> set[str]:
        """The ids of those who have said no to this menu."""
        absent = self.roster.absent
        return {fingerprint(one.public_key) for one in self.roster.partners() if one.public_key and one.name in absent}

    def note_refusal(self, name: str, *, waits: bool) -> None:
        self.roster.expected_again.discard(name)
        self.roster.absent[name] = "waiting" if waits else "declined"


def address_of(config: Config) -> str:
    """It also refuses the settings that would keep partners from ever signing."""
    if config.federation.address is None:
        raise InputError('Partners need to know where the server is. Set federation.address, as "host:port".')
    if "clients" not in config.market.model_fields_set:
        raise InputError("The menu and the wait for partners depend on how many there will be. Set market.clients.")
    return config.federation.address


def books_in(out: Path) -> Books | None:
    return checked_books(out) if has_run(out) else None


def prepare_folder(config: Config, books: Books | None, out: Path) -> None:
    """Give it the server's keys, unless it has them."""
    if books is None:
        refuse_if_used(out)
    elif not books.is_real:
        raise InputError(f"{out} holds a simulation. Name another folder for real partners.")
    make_folder(out)
    signing_key(out, config.own_key)
    ensure_certificate(out / CERTIFICATE, out / TLS_KEY, address_of(config))
    keep_private(out, ALL_OF_A_RUN)


def invite(
    config: Config, name: str, out: Path, to: Path, *, examples: int | None, days: float, force: bool
) -> Invitation:
    """It replaces an earlier invitation. For a partner that has joined, it works with that partner's key alone."""
    if not (name.isprintable() and name == name.strip() and 0 < len(name) <= _LONGEST_NAME):
        raise InputError(
            f"The name {name!r:.120} must have 1 to {_LONGEST_NAME} printable letters, and no outer spaces."
        )
    books = books_in(out)
    address, plan, roster = address_of(config), Plan.of(config, books), Roster(out)
    check_destination(to, force=force)
    if (earlier := roster.named(name)) and earlier.name != name:
        raise InputError(f"{earlier.name!r} has been invited, which differs from {name!r} in letter case alone.")
    config, offer = _coming_offer(config, books, out)
    offer = offer.for_sizes(expected_profiles(config, roster, {name: examples} if examples else {}))
    listing = offer.listing_for(fingerprint(earlier.public_key) if earlier and earlier.public_key else name, name)
    if listing.refusal:
        raise InputError(f"{name!r} can be offered nothing: {listing.refusal}.")
    prepare_folder(config, books, out)
    invitation = Invitation(
        name=name,
        address=address,
        expires=datetime.now(UTC) + timedelta(days=days),
        token=secrets.token_urlsafe(32),
        certificate=(out / CERTIFICATE).read_text(),
        proposal=Proposal(
            plan=plan,
            prices=Prices.of(config, listing),
            deadline=config.federation.round_seconds,
            encoding=books.opened.encoding if books else None,
        ),
    ).signed_by(signing_key(out, config.own_key))
    marks = {
        "token": digest(invitation.token),
        "invitation": digest(invitation.signature),
        "expires": invitation.expires,
    }
    partner = earlier.model_copy(update=marks) if earlier else Partner.model_validate({"name": name, **marks})
    write_whole(to, invitation.text())
    roster.save(partner.model_copy(update={"examples": examples or partner.examples}))
    return invitation


def _coming_offer(config: Config, books: Books | None, out: Path) -> tuple[Config, Offer]:
    """That of the period that the settings name, if it is still to open. Otherwise the first period's stands in."""
    if books and config.period.number > books.period.number:
        from entire.runs.extending import check_next_period, period_settings

        check_next_period(books, config.period.number, out)
        config = period_settings(books, config, out).config
    else:
        books = None
    offer = for_real_clients(config, make_offer(config, *configured_menu(config), books=books))
    refuse_terms_over_budget(config, offer)
    return config, offer


def for_real_clients(config: Config, offer: Offer) -> Offer:
    """They are offered honest menus only."""
    menu = offer.menu
    if not offers_choice(menu):
        raise InputError(
            f'contracts.mechanism = "{menu.mechanism}" needs clients\' true costs, so it exists in simulation '
            'only. Use "optimal".'
        )
    if not bound_by_budget(menu) and config.contracts.budget_rule == "hard":
        raise InputError(
            'contracts.mechanism = "full" pays real clients whatever the budget. Use "pooled", which invites '
            f"everyone from a budget of {menu.expected_spend:g}, or accept that with contracts.budget_rule = "
            '"expected".'
        )
    if not offer.audit.passed:
        raise InputError(
            " ".join([*audit_lines(offer.audit)[:4], 'Real clients are offered no such menu. Use "optimal".'])
        )
    return offer
