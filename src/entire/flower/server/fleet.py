"""The fleet of SuperNodes, as the coordinator sees it."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import cached_property

import numpy as np
from flwr.app import RecordDict
from flwr.serverapp import Grid

from entire.config.resolved import TableTask
from entire.config.schema import Config
from entire.contracts.money import Terms
from entire.core.arrays import Array
from entire.core.state import Scope, State
from entire.core.weights import Weights
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.readout import ClientSums, Sums
from entire.flower import messages
from entire.flower.server.inbox import UNREADABLE, Allowance
from entire.flower.server.invitations import Invited
from entire.flower.server.signup import NodeSignUp, admitted_nodes, profiles_of
from entire.flower.server.transport import Node, Outgoing, Pace, Transport
from entire.ledger.paymaster import Failure
from entire.ledger.receipts import ReceiptSigner
from entire.server.fleet import Answer, Invitation, Reply, Round
from entire.server.learner import WRONG_FORM, Learner
from entire.server.offer import Offer, Profile
from entire.server.privacy.policy import privacy_policy

_SPARE_BYTES, _SPARE_OBJECTS, _CHUNK_BYTES = 2**22, 100, 2**20
_log = logging.getLogger("flwr.entire")


class FlowerFleet:
    """The nodes of a Flower grid. `description` tells them in words what the work is."""

    is_real = True
    _signer: ReceiptSigner
    _asked: Mapping[str, Node]

    def __init__(
        self,
        grid: Grid,
        config: Config,
        learner: Learner,
        description: Sequence[str],
        table: TableTask | None,
        invited: Invited | None,
    ) -> None:
        self._table, self._invited = table, invited
        self._config, self._learner, self._description = config, learner, list(description)
        self._transport, self._seconds = Transport(grid, _allowance(learner)), config.federation.round_seconds
        privacy = privacy_policy(config)
        padded = config.federation.pad_private_rounds and not privacy.may_react_to_replies
        self._pace = Pace(self._seconds, config.federation.round_every) if padded else None
        self._signed: set[str] = set()
        self._greeted: set[str] = set()
        self._acknowledged: dict[str, messages.Acknowledgement] = {}
        self._intercepts: State = {}
        self._away_since: dict[str, float] = {}
        self._unread: dict[str, str] = {}

    @contextmanager
    def training(self, state: State) -> Iterator[None]:
        """Each node's last intercept is committed with its round, so that a restart does not lose it."""
        self._intercepts = Scope(state, f"intercepts/{self._config.period.number}")
        yield

    def profiles(self) -> list[Profile]:
        self._asked = admitted_nodes(self._transport, self._config, self._invited)
        self._greeted |= self._asked.keys()
        return profiles_of(self._asked, self._config, self._invited)

    def offer(self, offer: Offer) -> Iterator[Answer]:
        work = messages.Work(
            description=self._description,
            local=self._config.training.asked,
            deadline=self._seconds,
            tensors=self._learner.tensors_digest(),
            frozen=self._learner.frozen_digest(),
        )
        return NodeSignUp(self._transport, self._config, work, self._table, self._invited).answers(offer, self._asked)

    def work_of(self, client: str) -> None:
        """Its examples stay with it."""

    def attach(self, signer: ReceiptSigner) -> None:
        self._signer = signer

    def confirm(self, terms: Mapping[str, Terms]) -> None:
        self._signed = set(terms)
        # After a restart, nodes need a moment to come back; rounds run meanwhile would be lost to them.
        self._transport.online(lambda online: self._signed - self._leavers() <= online.keys(), self._seconds)
        notices = {client: self._notice("confirmed", client, self._frozen) for client in terms}
        for client, content in self._tell(notices):
            self._note(client, content)

    def departed(self) -> list[str]:
        """Those who said so, and those who have been offline for `federation.leave_seconds`."""
        now, limit = time.monotonic(), self._config.federation.leave_seconds
        away = self._signed - self._transport.online().keys()
        self._away_since = {client: self._away_since.get(client, now) for client in away}
        gone = {client for client, since in self._away_since.items() if now - since > limit}
        gone |= self._signed & self._leavers()
        self._signed -= gone
        self._greeted -= gone
        return sorted(gone)

    def _leavers(self) -> set[str]:
        return self._invited.leavers() if self._invited else set()

    def train(self, current: Round, invitations: Iterable[Invitation]) -> Iterator[Reply]:
        dated = self._pace.next_beat() if self._pace else None
        patience = 0 if self._pace else current.deadline
        online = self._transport.online(
            lambda online: not self._signed.isdisjoint(online) or self._signed <= self._leavers(), patience
        )
        for client in online.keys() - self._signed - self._greeted:
            self._greeted.add(client)
            closed = Outgoing(client, online[client], messages.pack(messages.Notice(refusal="sign-up has closed")))
            self._transport.send(f"query.{messages.NOTICE}", closed, current.deadline)
        weights = current.weights
        model = self._packed(weights)
        outgoing = (
            Outgoing(invitation.client, online[invitation.client], self._task(current, invitation, model))
            for invitation in invitations
            if invitation.client in online
        )
        for client, content in self._transport.exchange(f"train.{messages.TRAIN}", outgoing, current.deadline, dated):
            self._note(client, content)
            update = content if isinstance(content, Failure) else self._update(content, weights)
            if isinstance(update, Weights) and isinstance(content, RecordDict) and current.local.personalise:
                self._keep_intercept(client, content)
            yield Reply(client, current.number, current.attempt, update)
        for client in current.clients:
            if client not in online:
                yield Reply(client, current.number, current.attempt, Failure("missed", "offline"))

    def assess(self, weights: Weights, requests: Mapping[str, Request]) -> dict[str, Assessment]:
        """For a node that does not answer a request for its intercept, that of its last update stands in."""

        def can_answer(client: str) -> bool:
            known = self._acknowledged.get(client)
            return known is None or known.assesses or requests[client].local.personalise

        online, model, found = self._transport.online(), self._packed(weights), {}
        questions = {
            client: messages.Question(table=self._table, request=request, frozen=self._frozen)
            for client, request in requests.items()
            if client in online and can_answer(client)
        }
        outgoing = (
            Outgoing(client, online[client], self._with(model, client, questions[client])) for client in questions
        )
        for client, content in self._transport.exchange(f"evaluate.{messages.ASSESS}", outgoing, self._seconds):
            with suppress(KeyError, ValueError):
                if isinstance(content, RecordDict):
                    found[client] = messages.body_of(content, Assessment)
        if silent := [online[client].name or client for client in questions if client not in found]:
            _log.warning("These nodes did not evaluate the model in time: %s.", ", ".join(silent[:20]))
        for client in requests.keys() - found.keys():
            if not requests[client].evaluate and (last := self._intercepts.get(client)) is not None:
                found[client] = Assessment(intercept=last.tolist())
        return found

    def value_sums(
        self, weights: Weights, request: Request, clients: Sequence[str]
    ) -> Iterator[tuple[str, ClientSums]]:
        online, model = self._transport.online(), self._packed(weights)
        question = messages.Question(table=self._table, request=request, frozen=self._frozen)
        outgoing = (Outgoing(one, online[one], self._with(model, one, question)) for one in clients if one in online)
        for client, content in self._transport.exchange(f"evaluate.{messages.VALUE}", outgoing, self._seconds):
            if isinstance(content, RecordDict):
                yield client, ClientSums(*(_sums_in(content, part.name) for part in fields(ClientSums)))

    def train_ahead(self, likely: Round, invitations: Iterable[Invitation]) -> None:
        """A node is only ever asked for work that the ledger has promised to pay."""

    def notify(self, event: str, clients: Sequence[str]) -> None:
        """Nobody waits for their answers, which a suspended node has no reason to give."""
        # Flower's own node starts a process for each message, so it hears of its pay only if there is time to spare.
        if not clients or (event == "committed" and not (self._invited or self._config.federation.round_every)):
            return
        online = self._transport.online()
        told = online.keys() & clients
        self._transport.withdraw([self._unread.pop(client) for client in told & self._unread.keys()])
        for client in told:
            letter = Outgoing(client, online[client], messages.pack(self._notice(event, client)))
            if message_id := self._transport.send(f"query.{messages.NOTICE}", letter, self._seconds):
                self._unread[client] = message_id

    def settle(self, clients: Sequence[str]) -> None:
        if self._pace:
            self._pace.next_beat()
        for _ in self._tell({client: self._notice("settled", client) for client in clients}):
            pass

    def _tell(self, notices: Mapping[str, messages.Notice]) -> Iterator[tuple[str, RecordDict | Failure]]:
        online = self._transport.online()
        outgoing = (
            Outgoing(client, online[client], messages.pack(notices[client])) for client in notices if client in online
        )
        return self._transport.exchange(f"query.{messages.NOTICE}", outgoing, self._seconds)

    @cached_property
    def _frozen(self) -> str | None:
        """It is first needed once the learner has the run's own frozen weights."""
        return self._learner.frozen_digest()

    def _note(self, client: str, content: RecordDict | Failure) -> None:
        with suppress(KeyError, ValueError):
            if isinstance(content, RecordDict):
                self._acknowledged[client] = messages.body_of(content, messages.Acknowledgement)

    def _keep_intercept(self, client: str, content: RecordDict) -> None:
        told = None
        if set(content.array_records.get("personal", ())) == {"intercept"}:
            with suppress(Exception):  # Bytes from a stranger can make a parser raise nearly anything.
                told = Assessment(intercept=messages.arrays_of(content, "personal")["intercept"].tolist())
        if told:
            self._intercepts[client] = np.array(told.intercept, np.float32)

    def _packed(self, weights: Weights) -> RecordDict:
        """The parameters are named by the digest of the model's tensors, so no node takes them for another model's."""
        parameters = {self._learner.tensors_digest(): weights.parameters}
        return messages.pack(None, parameters=parameters, buffers=weights.buffers)

    def _with(self, model: RecordDict, client: str, body: messages.Call, correction: Array | None = None) -> RecordDict:
        """Frozen weights go only to a node that has not said that it holds them."""
        known = self._acknowledged.get(client)
        content = messages.pack(
            body,
            correction={} if correction is None else {"all": correction},
            frozen={} if known and known.has_frozen else self._learner.frozen(),
        )
        content.update(model.array_records)
        return content

    def _notice(self, event: str, client: str, frozen: str | None = None) -> messages.Notice:
        return messages.Notice(receipt=self._signer.receipt(event, client), frozen=frozen)

    def _task(self, current: Round, invitation: Invitation, model: RecordDict) -> RecordDict:
        notice, assignment = self._notice("invited", invitation.client, self._frozen), invitation.assignment
        task = messages.Task(
            table=self._table,
            notice=notice,
            local=current.local,
            seed=assignment.seed,
            checked_on=invitation.checked_on,
        )
        return self._with(model, invitation.client, task, assignment.correction)

    def _update(self, content: RecordDict, sent: Weights) -> Weights | Failure:
        """The coordinator checks the shapes, the types and the values."""
        # Names first: a stranger could have one large array read under very many of them.
        for group, names in (("changes", ["all"]), ("buffers", list(sent.buffers))):
            if set(content.array_records.get(group, ())) != set(names):
                return Failure("rejected", WRONG_FORM)
        try:
            changes, buffers = messages.arrays_of(content, "changes"), messages.arrays_of(content, "buffers")
        except Exception:  # Bytes from a stranger can make a parser raise nearly anything.
            return UNREADABLE
        return Weights(changes["all"], buffers)


def _sums_in(content: RecordDict, group: str) -> Sums | None:
    with suppress(Exception):  # Bytes from a stranger can make a parser raise nearly anything.
        if set(content.array_records[group]) == {one.name for one in fields(Sums)}:
            return Sums.read(messages.arrays_of(content, group))
    return None


def _allowance(learner: Learner) -> Allowance:
    """Each tensor is an object, and so is each chunk of its values."""
    tensors, size = len(learner.layout.shapes) + len(learner.layout.buffers), 2 * learner.most_update_bytes()
    return Allowance(size + 1024 * tensors + _SPARE_BYTES, 2 * tensors + size // _CHUNK_BYTES + _SPARE_OBJECTS)
