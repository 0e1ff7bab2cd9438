"""Sign-up on Flower: who is admitted, what each node is shown, and whose answer counts."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from flwr.app import RecordDict

from entire.config.resolved import TableTask
from entire.config.schema import Config
from entire.contracts.menu import Menu
from entire.core.errors import InputError
from entire.flower import messages
from entire.flower.plan import Prices
from entire.flower.server.invitations import Invited
from entire.flower.server.transport import Node, Outgoing, Transport
from entire.ledger.entries import Payee
from entire.ledger.paymaster import Failure
from entire.server.fleet import Answer
from entire.server.offer import Listing, Offer, Profile
from entire.server.privacy.policy import privacy_policy
from entire.server.signup import believed_sizes
from entire.server.vouching import vouched_sizes

_log = logging.getLogger("flwr.entire")
_INABILITIES = {
    "version": f"its messages do not have the server's version, {messages.VERSION}, so upgrade the older entire",
    "approval": "its owner has yet to approve this plan or these terms",
    "tensors": "its model has other tensors than the server's",
    "frozen": "its frozen weights differ from the server's, and they are not sent: load the same ones on both sides",
    "rehearsal": "it cannot do the work on its data and device, as its own log explains",
}


def admitted_nodes(transport: Transport, config: Config, invited: Invited | None) -> dict[str, Node]:
    """Wait for `market.clients` of them, less any who have left or said no."""
    rules = config.federation

    def admitted(nodes: dict[str, Node]) -> dict[str, Node]:
        return {client: node for client, node in nodes.items() if node.name or rules.allow_unauthenticated}

    def are_enough(nodes: dict[str, Node]) -> bool:
        names = {node.name for node in nodes.values()}
        return len(admitted(nodes)) + len(invited.excused() - names if invited else ()) >= config.market.clients

    nodes = transport.online(are_enough, rules.signup_seconds)
    if invited and not nodes:
        raise InputError(
            f"No partner is there to sign, after up to federation.signup_seconds = {rules.signup_seconds:g}. Have each "
            "run `entire join` with its invitation, and start the server again."
        )
    if nameless := len(nodes) - len(admitted(nodes)):
        _log.warning("Ignoring %d nodes whose keys were not registered with a name.", nameless)
    if not admitted(nodes):
        raise InputError(
            f"No registered node came within federation.signup_seconds = {rules.signup_seconds:g} "
            f"({nameless} without a name did). Start the SuperLink with `entire superlink` and register "
            "each key with `flwr supernode register KEY CONNECTION --name NAME`; or, for a trial with no money, "
            "set federation.allow_unauthenticated = true."
        )
    return admitted(nodes)


def profiles_of(nodes: Mapping[str, Node], config: Config, invited: Invited | None) -> list[Profile]:
    """A node tells its size only if it signs. The operator may have vouched for one, by its name or fingerprint."""
    vouched = vouched_sizes(config, invited.roster if invited else None)
    return [Profile(client, node.name, vouched.get(node.name) or vouched.get(client)) for client, node in nodes.items()]


def typical_size(config: Config, vouched: Collection[int]) -> int | None:
    """The most that a node counts for if others are vouched for and it is not."""
    return math.ceil(sum(vouched) / len(vouched)) if vouched and config.contracts.by_size else None


def menu_message(
    config: Config, listing: Listing, work: messages.Work | None, table: TableTask | None, invited: Invited | None
) -> RecordDict:
    screening = config.screening
    menu = messages.MenuMessage(
        **dict(Prices.of(config, listing)),
        plan=invited.plan if invited else None,
        deadline=config.federation.round_seconds,
        work=work,
        table=table,
        commit=screening.spot_checks > 0 or (screening.enabled and privacy_policy(config).may_react_to_replies),
        spot_checks=screening.spot_checks,
    )
    return messages.pack(menu)


@dataclass(frozen=True)
class NodeSignUp:
    """Puts an offer for some `work` to nodes."""

    transport: Transport
    config: Config
    work: messages.Work
    table: TableTask | None
    invited: Invited | None

    def answers(self, offer: Offer, nodes: Mapping[str, Node]) -> Iterator[Answer]:
        """With the sizes that are believed, which are the only ones that the ledger and the rounds ever see."""
        asked = {profile.client: nodes[profile.client] for profile in offer.profiles}
        answers, most = list(self._claimed(offer, asked)), self.config.federation.max_examples
        claims = {answer.client: answer.examples for answer in answers if answer.examples}
        vouched = {profile.client: profile.examples for profile in offer.profiles if profile.examples}
        sizes = believed_sizes(claims, most, vouched, typical_size(self.config, vouched.values()))
        for client, claim in claims.items():
            if sizes[client] < claim and (client in vouched or not most):
                _log.warning(
                    "Node %r claims %d examples, and counts for %d. If you know the claim to be true, vouch for it: "
                    "with `entire invite --examples`, in contracts.sizes, or for its weight alone with "
                    "federation.max_examples = %d.",
                    *(nodes[client].name or client, claim, sizes[client], claim),
                )
        answers += [Answer(client) for client in (self.invited.refusers() - nodes.keys() if self.invited else ())]
        return (replace(answer, examples=sizes.get(answer.client)) for answer in answers)

    def _claimed(self, offer: Offer, nodes: Mapping[str, Node]) -> Iterator[Answer]:
        rules, obstacles = self.config.federation, {}
        shown = {client: offer.listing_for(client, node.name) for client, node in nodes.items()}
        asked = {client: node for client, node in nodes.items() if not shown[client].refusal}
        menu = partial(menu_message, self.config, work=self.work, table=self.table, invited=self.invited)
        outgoing = (Outgoing(client, node, menu(shown[client])) for client, node in asked.items())
        replies = self.transport.exchange(f"query.{messages.MENU}", outgoing, rules.round_seconds)
        choices = {client: _choice(content, shown[client].items) for client, content in replies}
        for client, node in nodes.items():
            choice = choices.get(client)
            if obstacle := shown[client].refusal or self._obstacle(choice):
                obstacles[node.name or client] = obstacle
                _log.warning("Node %r counts as declining: %s.", node.name or client, obstacle)
                if client not in asked or (choice and not choice.unable):
                    notice = messages.pack(messages.Notice(refusal=obstacle))
                    self.transport.send(f"query.{messages.NOTICE}", Outgoing(client, node, notice), rules.round_seconds)
            if obstacle or choice is None or choice.item is None or choice.examples is None:
                if self.invited:
                    self.invited.note_refusal(node.name, waits=bool(choice and choice.unable == "approval"))
                yield Answer(client)
                continue
            if self.invited:
                self.invited.roster.absent.pop(node.name, None)
            items = shown[client].items
            yield Answer(
                client,
                float(items.participation[choice.item]),
                float(items.reward[choice.item]),
                examples=choice.examples,
                own_loop=choice.own_loop,
                payee=Payee(name=node.name or None, public_key=node.public_key),
                commitment=choice.commitment,
                agreed=shown[client].agreed,
                rank=node.name if self.table else "",  # As in a simulation of files with those names.
            )
        if len(obstacles) == len(nodes):
            name, obstacle = next(iter(obstacles.items()))
            raise InputError(f"None of the {len(nodes):,} nodes could sign. The first is {name!r}: {obstacle}.")

    def _obstacle(self, choice: messages.Choice | None) -> str | None:
        if choice is None:
            return "it gave no valid answer to the menu, and its log says why"
        if choice.unable == "setting":
            return f"{choice.setting or 'a key'} is missing or wrong in its --node-config, as its own log explains"
        if choice.unable:
            return _INABILITIES[choice.unable]
        if choice.item is not None and self.config.screening.spot_checks and not choice.commitment:
            return "it did not commit to its examples, as spot checks require"
        return None


def _choice(content: RecordDict | Failure, items: Menu) -> messages.Choice | None:
    if isinstance(content, Failure):
        return None
    try:
        if messages.version_of(content) != messages.VERSION:
            return messages.Choice(unable="version")
        choice = messages.body_of(content, messages.Choice)
    except (KeyError, ValueError):
        return None
    whole = choice.item is None or (choice.item < len(items.reward) and choice.examples is not None)
    return choice if whole else None
