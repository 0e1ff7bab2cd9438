"""The command that writes the page for partners."""

import glob
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from entire.cli.options import ConfigFile, Force, Settings, read_config
from entire.cli.terminal import save, show, warn
from entire.config.loading import parse_assignment
from entire.config.schema import Config
from entire.contracts.configured import agreements_of, configured_menu
from entire.contracts.menu import offers_choice
from entire.core.errors import InputError, suggestion
from entire.core.text import listed
from entire.ledger.bookkeeper import checked_books
from entire.ledger.books import Books
from entire.ledger.folder import has_run
from entire.ledger.roster import Roster
from entire.reporting.menus import audit_lines, offer_sheets
from entire.reporting.offer_page import OfferPage
from entire.runs.known_clients import KnownClients
from entire.server.expectations import prospects
from entire.server.offer import Listing, Offer, make_offer, refuse_terms_over_budget
from entire.server.offer_advice import offer_warnings
from entire.server.privacy.policy import privacy_policy

MAX_ITEMS, MAX_EARLIER_READERS = 100, 1000


def offer(
    out: Annotated[Path, Option(metavar="FILE", help="The page to write, such as offer.html.")],
    config_file: ConfigFile = None,
    settings: Settings = None,
    run: Annotated[
        Path | None, Option(metavar="DIR", help="Show the coming period of the programme in this folder.")
    ] = None,
    force: Force = False,
) -> None:
    """Write the page that partners are sent. A partner with a size or terms of its own gets another, beside it."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {str(out)!r}, but the offer is a web page. Name it {out.stem}.html.")
    roster = Roster(run) if run else None
    is_only_invited = run and roster and not has_run(run) and roster.partners()
    books = checked_books(run) if run and not is_only_invited else None
    if run and books:
        from entire.runs.extending import next_period  # It loads the data.

        period = next_period(books, run, config_file, dict(map(parse_assignment, settings or ())))
        warn(period.warnings)
        known, columns = _with_the_data(period.config, roster)
        columns = [feature["column"] for feature in (books.opened.encoding or {}).get("features", ())]
    else:
        known, columns = _with_the_data(of_first_period(read_config(config_file, settings)), roster)
    config = known.config
    menu, items = configured_menu(config)
    if not offers_choice(menu):
        raise InputError(f'The mechanism {menu.mechanism!r} needs true costs, so it makes no offer. Use "optimal".')
    if len(set(items.participation.tolist())) > MAX_ITEMS:
        raise InputError(f"An offer shows up to {MAX_ITEMS} items. Group the costs with `entire estimate`.")
    made = make_offer(config, menu, items, books=books, progress=True).for_sizes(known.profiles)
    refuse_terms_over_budget(config, made)
    is_promised = privacy_policy(config).secret_draws
    epsilons = made.calibration.epsilons if is_promised else {}
    show(
        *offer_sheets(made.menus, made.agreements, config.training.rounds, epsilons),
        *made.size_notes,
        *audit_lines(made.audit),
    )
    if not made.audit.passed:
        raise InputError("An offer that fails its audit is not written. Change the menu or the terms.")
    warn(offer_warnings(config, made))
    readers: dict[Path, tuple[str | None, Listing]] = {out: (None, made.listing_for(""))}
    for name, listing in _own_listings(made, books).items():
        if listing.refusal:
            warn([f"{name} is offered nothing: {listing.refusal}."])
        else:
            readers[_own_page(out, name, readers)] = name, listing
    expected = prospects(made, [listing for _, listing in readers.values()])
    for path in sorted(readers, key=lambda path: not path.exists()):  # A refusal comes before any writing.
        reader, listing = readers[path]
        page = OfferPage(config, expected[listing], listing, is_promised, columns, reader)
        save(path, page.html(), force=force, purpose=f" for {reader}" if reader else "")
    if stale := sorted(set(out.parent.glob(f"{glob.escape(out.stem)}-*{out.suffix}")) - readers.keys()):
        warn([f"These pages are not part of this offer: {listed(list(map(str, stale)))}."])


def of_first_period(config: Config) -> Config:
    if config.period.number > 1 or config.period.top_up is not None:
        raise InputError(
            "[period] names a later period, whose money, prices and privacy follow from the run's ledger. See them "
            "with `entire offer --run DIR`, and try out sums with `entire plan DIR`."
        )
    return config


def _own_listings(made: Offer, books: Books | None) -> dict[str, Listing]:
    """By name, for those who are not shown what a newcomer is: their deal, size, prices or privacy differ."""
    names = {one.client: one.name or one.client for one in (books.members if books else ())}
    members = set(names.values())
    if made.by_size and len(made.profiles) > MAX_EARLIER_READERS:
        warn([f"With over {MAX_EARLIER_READERS:,} clients, none gets a page of its own."])
        return {name: made.listing_for(name) for name in made.agreements.deals}
    names |= {one.client: one.name or one.client for one in made.profiles if one.name not in members}
    earlier = {client: made.listing_for(client, name) for client, name in names.items()}
    earlier = {client: listing for client, listing in earlier.items() if listing is not made.listing_for("")}
    if len(earlier) > MAX_EARLIER_READERS:
        raise InputError(f"{len(earlier):,} clients would need a page of their own, and the limit is 1,000.")
    uses = Counter(names.values())
    own = {names[client] if uses[names[client]] == 1 else client: listing for client, listing in earlier.items()}
    return {name: made.listing_for(name) for name in made.agreements.deals if name not in names} | own


def _with_the_data(config: Config, roster: Roster | None) -> tuple[KnownClients, list[str]]:
    """Show how a user's data is read. The offer is for the clients in it, as the run will be."""
    if config.data.file is None:
        return KnownClients.of_data(config, {}, roster), []
    from entire.runs.builders.columns import read_data  # It is slow to load.

    report = read_data(config)
    show(*filter(None, [report.sheet]))
    warn(report.warnings)
    if report.clients and (unknown := agreements_of(config, 0).deals.keys() - report.clients.keys()):
        advice = suggestion(min(unknown), list(report.clients)[:20])
        raise InputError(f"There are terms for {min(unknown)!r}, which has no data. {advice}")
    return KnownClients.of_data(config, report.clients, roster), report.features


def _own_page(out: Path, client: str, taken: Iterable[Path]) -> Path:
    """Names that differ only in their signs or their case get a number."""
    stem = "-".join([out.stem, *re.findall(r"\w+", client[:60])])
    used = {path.stem.casefold() for path in taken}
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return out.with_stem(next(one for one in stems if one.casefold() not in used))
