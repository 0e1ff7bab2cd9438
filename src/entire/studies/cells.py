"""Run one cell, wherever it is sent. The outcome is plain JSON data, so no disk need be shared."""

import os
import tempfile
import traceback
from pathlib import Path
from typing import Any, TypeAlias

from entire.contracts.configured import configured_menu
from entire.core.errors import TRACEBACK_VARIABLE, diagnose
from entire.core.plugins import is_users_file
from entire.ledger.bookkeeper import read_books
from entire.ledger.result import history_of
from entire.reporting.comparisons import SCORES
from entire.server.offer import Offer, make_offer
from entire.studies.grid import Cell

Outcome: TypeAlias = dict[str, Any]


def run_cell(cell: Cell) -> Outcome:
    try:
        with cell.with_its_code():
            if cell.train:
                return _trained(cell)
            return _menu_outcome(make_offer(cell.config, *configured_menu(cell.config)))
    except (Exception, SystemExit) as error:  # One cell's failure must not end the study.
        if os.environ.get(TRACEBACK_VARIABLE):
            traceback.print_exception(error)
        return {"error": diagnose(error, is_users_file).text}


def _menu_outcome(offer: Offer) -> Outcome:
    menu = offer.menu
    bought = offer.agreements.totals(offer.menus)
    return {
        "values": {
            "budget": menu.budget + (0 if offer.agreements.cover_everyone else offer.agreements.reward),
            "expected_spend": bought.expected_spend,
            "variance_factor": bought.variance_factor,
            "expected_cohort": bought.expected_cohort,
        },
        "audit_passed": offer.audit.passed,
    }


def _trained(cell: Cell) -> Outcome:
    from entire.runs.builders.configured import ConfiguredBuilder  # It is slow to load.
    from entire.runs.lifecycle import start_or_resume

    offered: list[Offer] = []
    builder = ConfiguredBuilder(cell.config)
    builder.compares_alone = False  # No study shows it.
    with tempfile.TemporaryDirectory(prefix="entire-") as folder:
        result = start_or_resume(builder, Path(folder), report=False, on_offer=offered.append)
        books = read_books(Path(folder))
    score = next((name for name in SCORES if name in result.metrics), "loss")
    outcome = _menu_outcome(offered[0])
    outcome["values"] |= result.metrics | {
        "spent": float(result.spent),
        "updates": result.updates,
        "failed_updates": result.failed,
        "held": float(result.held),
        "suspended": len(result.suspended),
        "rounds_completed": result.rounds_completed,
        "missing_data_share": result.missing_data_share,
        "train_seconds": result.train_seconds,
    }
    curve = [[row.round, float(row.spent), row.metrics[score]] for row in history_of(books) if score in row.metrics]
    outcome["metrics"] = list(result.metrics)
    return outcome | {"stop_reason": result.stop_reason, "curve": curve, "versions": books.opened.versions}
