"""Commands about money that need no training."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import tomli_w
import typer
from typer import Argument, Option

from entire.cli.offers import of_first_period
from entire.cli.options import (
    ConfigFile,
    DecimalMark,
    Delimiter,
    Encoding,
    Force,
    HeaderRow,
    Json,
    Settings,
    SheetName,
    read_config,
)
from entire.cli.terminal import only_json, save, show, show_json, warn
from entire.config.schema import MAX_CLIENTS, Config
from entire.contracts import estimation
from entire.contracts.configured import agreements_of, configured_menu
from entire.contracts.menu import offers_choice
from entire.contracts.rounding import quote
from entire.core.errors import InputError
from entire.ledger.folder import require_csv_name
from entire.reporting.menus import audit_lines, menu_document, offer_sheets, picks_sheet, quote_csv
from entire.reporting.plans import estimate_sheet
from entire.runs.known_clients import known_clients
from entire.server.offer import Profile, make_offer
from entire.server.offer_advice import offer_warnings
from entire.server.privacy.policy import Calibration
from entire.tables.options import TableOptions

MAX_CSV_ITEMS = 10_000


def market_config(config_file: Path | None, settings: list[str] | None) -> tuple[Config, list[Profile]]:
    known = known_clients(of_first_period(read_config(config_file, settings)))
    warn(known.warnings)
    return known.config, known.profiles


def _share(margin: str) -> float:
    try:
        share = float(margin.strip().removesuffix("%")) / (100 if "%" in margin else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= (10 if "%" in margin else 1):
        raise InputError(f"--margin is {margin!r}. Give a share of the highest cost, such as 0.1 or 10%.")
    return share


def estimate(
    costs: Annotated[
        Path, Argument(metavar="COSTS", help="Past costs or bids (CSV, .xlsx or Parquet), or a run's folder.")
    ],
    items: Annotated[int, Option(help="The most types to make.")] = 5,
    column: Annotated[str | None, Option(help="The costs' column, if several could be it.")] = None,
    per_round: Annotated[bool, Option("--per-round", help="The costs are for one round, not a run.")] = False,
    coverage: Annotated[float, Option(help="The share of clients to cover; the dearest are left out.")] = 1.0,
    margin: Annotated[str, Option(metavar="SHARE", help="Raise the highest cost by this, as 0.1 or 10%.")] = "0",
    clients: Annotated[
        int | None, Option(min=1, max=MAX_CLIENTS, help="Clients expected; by default, those covered.")
    ] = None,
    cost_exponent: Annotated[float, Option(min=1, max=10, help="As market.cost_exponent.")] = 1.0,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the configuration here.")] = None,
    force: Force = False,
    decimal: DecimalMark = None,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8-sig",
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    as_json: Json = False,
) -> None:
    """Turn past costs into a market of a few types."""
    from entire.contracts.costs_file import read_costs
    from entire.ledger.past_periods import picked_costs

    if costs.is_dir():
        picked = picked_costs(costs)
        column, observed, per_round = "the items that clients picked", picked.costs, True
        cost_exponent = picked.cost_exponent if cost_exponent == 1 else cost_exponent
        warn(picked.warnings)
    else:
        column, observed = read_costs(costs, column, TableOptions(decimal, delimiter, encoding, header_row, sheet))
    found = estimation.estimate(observed, items, coverage=coverage, cost_exponent=cost_exponent, margin=_share(margin))
    market = {
        "clients": clients or round(found.observations * (1 - found.left_out)),
        "costs": found.costs,
        "shares": found.shares,
        "costs_per": "round" if per_round else "run",
    } | ({"cost_exponent": cost_exponent} if cost_exponent != 1 else {})
    if costs.is_dir() and picked.sensitivity != 1:
        market["sensitivity"] = picked.sensitivity
    if costs.is_dir() and picked.size_exponent:
        market["size_exponent"] = picked.size_exponent
    configuration = tomli_w.dumps({"market": market})
    if out:
        save(out, configuration, force=force)
    if as_json:
        show_json(asdict(found) | market | {"column": column})
    else:
        show(estimate_sheet(found, column, per_round), *([] if out else ["", *configuration.splitlines()]))
    warn(found.warnings)


def design(
    config_file: ConfigFile = None,
    settings: Settings = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Round the menu to the currency and write it here.")
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Design the menu and audit it. Exits 1 if the audit fails."""
    config, profiles = market_config(config_file, settings)
    contracts, rounds = config.contracts, config.training.rounds
    with only_json(as_json):
        menu, items = configured_menu(config)
    if contracts.menu:
        warn([f"This is the menu in {contracts.menu}. For a new design, remove contracts.menu."])
    quoted = None
    if csv:
        require_csv_name(csv)
        if not offers_choice(menu):
            raise InputError(
                f"The mechanism {menu.mechanism!r} hands out terms, so there is no menu for --csv to write."
            )
        if agreements_of(config, config.market.clients).cover_everyone:
            raise InputError("Every client has terms agreed by name, so there is no menu for --csv to write.")
        if len(menu.reward) > MAX_CSV_ITEMS:
            raise InputError(f"--csv writes up to {MAX_CSV_ITEMS:,} items. Group the costs with `entire estimate`.")
        quoted = quote(menu, rounds, contracts.currency_decimals, floor=contracts.min_participation)
        menu = items = quoted.menu
        if quoted.price_decimals > quoted.decimals:
            warn([f"Whole coins are too coarse for a price a round, so it has {quoted.price_decimals} decimals."])
    offer = make_offer(config, menu, items, progress=True).for_sizes(profiles)
    epsilons = offer.calibration.epsilons
    if csv and quoted:
        save(csv, quote_csv(quoted, contracts.currency, epsilons), force=force)
        if not offer.audit.passed:
            warn([f"The menu in {csv} fails its audit. Do not offer it to real clients."])
    warnings = offer_warnings(config, offer)
    if as_json:
        document = menu_document(offer.menus, offer.agreements, offer.audit, rounds, offer.calibration)
        show_json(document | {"notes": offer.size_notes, "warnings": warnings})
    else:
        show(
            *offer_sheets(offer.menus, offer.agreements, rounds, epsilons), *offer.size_notes, *audit_lines(offer.audit)
        )
    warn(warnings)
    raise typer.Exit(0 if offer.audit.passed else 1)


def audit(
    menu_file: Annotated[Path, Argument(metavar="MENU", help="A table with participation and reward columns.")],
    config_file: ConfigFile = None,
    settings: Settings = None,
    decimal: DecimalMark = None,
    delimiter: Delimiter = None,
    encoding: Encoding = "utf-8-sig",
    header_row: HeaderRow = None,
    sheet: SheetName = None,
    as_json: Json = False,
) -> None:
    """Check anyone's menu against the configured market. Exits 1 if it fails."""
    from entire.contracts.menu_file_audit import audit_file

    config, _ = market_config(config_file, settings)
    found = audit_file(menu_file, TableOptions(decimal, delimiter, encoding, header_row, sheet), config)
    file, menu, agreements, checked = found.file, found.menu, found.agreements, found.audit
    picks, rounds = file.picks(menu.market), file.rounds or config.training.rounds
    warn(found.warnings)
    if as_json:
        choices = [
            {"cost": cost, "item": None if pick < 0 else pick}
            for cost, pick in zip(menu.market.costs.tolist(), picks.tolist(), strict=True)
        ]
        show_json(menu_document(menu, agreements, checked, rounds, Calibration()) | {"picks": choices})
    else:
        deals = offer_sheets(menu, agreements, rounds, {})[:1] if agreements.deals else []
        show(*deals, *([] if agreements.cover_everyone else [picks_sheet(menu, file.items, picks)]))
        show(*audit_lines(checked))
    raise typer.Exit(0 if checked.passed else 1)
