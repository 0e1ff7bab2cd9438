"""Agree on a table's encoding from what the nodes tell about their own tables."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from flwr.serverapp import Grid

from entire.config.resolved import TableTask
from entire.config.schema import Config
from entire.core.errors import InputError
from entire.core.text import visible
from entire.data.tabular.corpus import given_encoding
from entire.data.tabular.encoding_agreement import Agreement, agree
from entire.data.tabular.summary import TableSummary, read_summary
from entire.flower import messages
from entire.flower.server.inbox import Allowance
from entire.flower.server.invitations import Invited
from entire.flower.server.signup import admitted_nodes, menu_message, profiles_of, typical_size
from entire.flower.server.transport import Outgoing, Transport
from entire.ledger.paymaster import Failure
from entire.runs.builders.columns import columns_sheet
from entire.server.offer import Offer
from entire.server.privacy.policy import privacy_policy
from entire.server.signup import NOBODY_SIGNED, believed_sizes
from entire.server.vouching import vouched_sizes
from entire.tables.options import header_key

_WAITS = messages.Choice(unable="approval").model_dump_json()
_ALLOWANCE = Allowance(size=2**23, objects=10)
_log = logging.getLogger("flwr.entire")


class Described(NamedTuple):
    """A node's table, under the name by which messages know it."""

    name: str
    summary: TableSummary


def survey(grid: Grid, config: Config, offer: Offer, invited: Invited | None) -> dict[str, Described]:
    """By client. A node sees its prices first, and tells nothing if it would decline them."""
    transport, table = Transport(grid, _ALLOWANCE), TableTask.of(config, None)
    nodes, described, declined = admitted_nodes(transport, config, invited), {}, set()
    uses = Counter(node.name for node in nodes.values())
    names = {client: node.name if node.name and uses[node.name] == 1 else client for client, node in nodes.items()}
    offer = offer.for_sizes(profiles_of(nodes, config, invited))
    shown = {client: offer.listing_for(client, node.name) for client, node in nodes.items()}
    asked = {client: node for client, node in nodes.items() if not shown[client].refusal}
    outgoing = (
        Outgoing(client, node, menu_message(config, shown[client], None, table, invited))
        for client, node in asked.items()
    )
    for client, content in transport.exchange(f"query.{messages.SURVEY}", outgoing, config.federation.round_seconds):
        try:
            if isinstance(content, Failure):
                continue
            if (text := messages.text_of(content)) in (messages.NOTHING, _WAITS):
                declined.add(client)
                if invited:
                    invited.note_refusal(nodes[client].name, waits=text == _WAITS)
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


def heard(described: Mapping[str, Described], config: Config, vouched: Mapping[str, int]) -> dict[str, TableSummary]:
    """By name, the summaries that have a say in the encoding, each with the weight that it has in the model."""
    summaries = _like_most(dict(described.values())) if described else {}
    claims = {name: one.rows for name, one in summaries.items()}
    typical = typical_size(config, [min(claim, vouched[name]) for name, claim in claims.items() if name in vouched])
    sizes = believed_sizes(claims, config.federation.max_examples, vouched, typical)
    return {name: summary.capped(sizes[name]) for name, summary in summaries.items()}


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


def ask_about_tables(
    grid: Grid, config: Config, offer: Offer, known: dict[str, Any] | None, invited: Invited | None
) -> dict[str, Described]:
    """Under a promise of privacy the nodes are asked nothing, and the operator's own encoding is used.

    A later period keeps the one that is `known`, and asks only to refuse what does not fit it.
    """
    privacy = privacy_policy(config)
    if given_encoding(config, known) is None:
        if config.data.label is None:
            raise InputError(
                "Without a model, the nodes train on their tables, which needs data.label. Name the column."
            )
        config.refuse_if_private("A table without data.preprocessing", "the means and categories of the nodes' rows")
    return survey(grid, config, offer, invited) if privacy.hears_assessments else {}


def agree_on_table(
    described: Mapping[str, Described], config: Config, known: dict[str, Any] | None, invited: Invited | None
) -> Agreement:
    agreement = agree(
        heard(described, config, vouched_sizes(config, invited.roster if invited else None)),
        config.data,
        given_encoding(config, known),
    )
    sheet = columns_sheet(agreement.columns)
    for cells in ([sheet.title], *sheet.rows, [sheet.note]):
        _log.info("%s", visible("  ".join(cells)))
    return agreement
