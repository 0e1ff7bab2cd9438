"""Audit anyone's menu file against the configured market."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from entire.config.loading import changed
from entire.config.schema import Config
from entire.contracts.agreed import Agreements
from entire.contracts.audit import Audit, audit_offer
from entire.contracts.configured import agreements_of
from entire.contracts.market import market_of
from entire.contracts.menu import Menu
from entire.contracts.menu_file import SAVED_DIGITS, MenuFile, read_menu
from entire.tables.options import TableOptions


@dataclass(frozen=True)
class AuditedFile:
    """A file, its menu by type and its terms by name, their audit, and warnings. Items are numbered as in the file."""

    file: MenuFile
    menu: Menu
    agreements: Agreements
    audit: Audit
    warnings: list[str]


def audit_file(path: Path, options: TableOptions, config: Config) -> AuditedFile:
    file = read_menu(path, options, config)
    warnings = [f"A run would refuse this menu. {conflict}" for conflict in file.conflicts]
    if file.unread:
        warnings.append(f"These columns are not audited, and a run ignores them: {', '.join(file.unread)}.")
    if file.rounds not in (None, config.training.rounds):
        if "rounds" in config.training.model_fields_set:
            warnings.append(
                f"The menu was made for {file.rounds} rounds. A run of {config.training.rounds} refuses it."
            )
        config = changed(config, {"training.rounds": file.rounds})
    market, contracts = market_of(config), config.contracts
    agreements = agreements_of(config, market.clients, file)
    if file.costs is not None and not (
        len(file.costs) == len(market.costs)
        and np.allclose(np.sort(file.costs), market.costs, rtol=SAVED_DIGITS, atol=0)
    ):
        warnings.append("The menu's cost column differs from market.costs. The audit is for market.costs.")
    menu = file.menu(*agreements.rest(market, contracts.budget))
    of_menu = audit_offer(menu, file.items, contracts.min_participation)
    audit = agreements.audit(of_menu, market, contracts.budget, contracts.min_participation)
    return AuditedFile(file, menu, agreements, audit, warnings)
