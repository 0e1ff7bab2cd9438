"""A Flower run on the nodes' own tables: the encoding, and with it the model."""

import logging
from collections.abc import Mapping
from typing import Any

from flwr.serverapp import Grid

from entire.aggregation.privacy import privacy_policy
from entire.data.agreement import Agreement, agree
from entire.data.own_tables import given_encoding
from entire.errors import InputError
from entire.federation.fleet import Offer
from entire.fleets.flower.survey import Described, heard, survey
from entire.reporting.text import visible
from entire.runs.columns import columns_sheet
from entire.settings.schema import Config

_log = logging.getLogger("flwr.entire")


def ask_about_tables(grid: Grid, config: Config, offer: Offer, known: dict[str, Any] | None) -> dict[str, Described]:
    """Under a promise of privacy the nodes are asked nothing, and the operator's own encoding is used.

    A later period keeps the one that is `known`, and asks only to refuse what does not fit it.
    """
    privacy = privacy_policy(config)
    if given_encoding(config, known) is None:
        if config.data.label is None:
            raise InputError(
                "Without a model, the nodes train on their tables, which needs data.label. Name the column."
            )
        privacy.check_unnoised("A table without data.preprocessing", "the means and categories of the nodes' rows")
    return survey(grid, config, offer) if privacy.hears_assessments else {}


def agree_on_table(described: Mapping[str, Described], config: Config, known: dict[str, Any] | None) -> Agreement:
    agreement = agree(heard(described, config), config.data, given_encoding(config, known))
    sheet = columns_sheet(agreement.columns)
    for cells in ([sheet.title], *sheet.rows, [sheet.note]):
        _log.info("%s", visible("  ".join(cells)))
    return agreement
