"""Agree on a table's encoding from what the nodes tell about their own tables."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from flwr.serverapp import Grid

from entire.accounts.pay import Failure
from entire.claims import believed_sizes
from entire.data.summary import TableSummary, read_summary
from entire.errors import InputError
from entire.federation.fleet import Offer
from entire.federation.signup import NOBODY_SIGNED
from entire.fleets.flower import wire
from entire.fleets.flower.inbox import Allowance
from entire.fleets.flower.post import Letter, Post
from entire.fleets.flower.recruiting import admitted_nodes, menu_message
from entire.settings.schema import Config
from entire.settings.table_task import TableTask
from entire.tables.options import header_key

_ALLOWANCE = Allowance(size=2**23, objects=10)
_log = logging.getLogger("flwr.entire")


class Described(NamedTuple):
    """A node's table, under the name by which messages know it."""

    name: str
    summary: TableSummary


def survey(grid: Grid, config: Config, offer: Offer) -> dict[str, Described]:
    """By client. A node sees its prices first, and tells nothing if it would decline them."""
    post, table = Post(grid, _ALLOWANCE), TableTask.of(config, None)
    nodes, described, declined = admitted_nodes(post, config), {}, set()
    uses = Counter(node.name for node in nodes.values())
    names = {client: node.name if node.name and uses[node.name] == 1 else client for client, node in nodes.items()}
    shown = {client: offer.listing_for(client, node.name) for client, node in nodes.items()}
    asked = {client: node for client, node in nodes.items() if not shown[client].refusal}
    letters = (Letter(client, node, menu_message(config, shown[client], None, table)) for client, node in asked.items())
    for client, content in post.exchange(f"query.{wire.SURVEY}", letters, config.federation.round_seconds):
        try:
            if isinstance(content, Failure):
                continue
            if (text := wire.text_of(content)) == wire.NOTHING:
                declined.add(client)
            else:
                described[client] = Described(names[client], read_summary(text, names[client]))
        except (InputError, KeyError) as error:
            _log.warning("%r", str(error))
    if silent := sorted(names[client] for client in asked.keys() - described.keys() - declined):
        problem = f"These nodes did not describe their tables, and their own logs say why: {', '.join(silent[:20])}."
        if not described:
            raise InputError(
                f"{problem} Check [data], above all data.label, each node's data setting, and that its entire is "
                "as new as the server's."
            )
        _log.warning("%s", problem)
    if declined and not described:
        raise InputError(NOBODY_SIGNED.format(len(nodes)))
    return described


def heard(described: Mapping[str, Described], config: Config) -> dict[str, TableSummary]:
    """By name, the summaries that have a say in the encoding, each with the weight that it has in the model."""
    summaries = _like_most(dict(described.values())) if described else {}
    sizes = believed_sizes([summary.rows for summary in summaries.values()], config.federation.max_examples)
    return {name: summary.capped(size) for (name, summary), size in zip(summaries.items(), sizes, strict=True)}


def _like_most(summaries: dict[str, TableSummary]) -> dict[str, TableSummary]:
    """If most tables have the same columns, one that differs cannot stop the run or take a column from the rest."""
    layouts = {
        name: frozenset((header_key(column.name), column.kind == "date") for column in summary.columns)
        for name, summary in summaries.items()
    }
    ((usual, count),) = Counter(layouts.values()).most_common(1)
    if not len(layouts) / 2 < count < len(layouts):
        return summaries
    odd = sorted(name for name in layouts if layouts[name] != usual)
    _log.warning("These nodes' columns differ from most, so they have no say in the encoding: %s.", ", ".join(odd[:20]))
    return {name: summary for name, summary in summaries.items() if layouts[name] == usual}
