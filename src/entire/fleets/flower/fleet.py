"""The fleet of SuperNodes, as the coordinator sees it."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from flwr.app import RecordDict
from flwr.serverapp import Grid

from entire.accounts.pay import Failure
from entire.accounts.receipts import Notary
from entire.aggregation.assessment import Assessment, Request
from entire.aggregation.fit import Fit, FittedUpdate
from entire.aggregation.global_model import WRONG_FORM
from entire.aggregation.privacy import privacy_policy
from entire.arrays import Array
from entire.contracts.money import Terms
from entire.federation.fleet import Answer, Invitation, Offer, Reply, Round
from entire.fleets.flower import wire
from entire.fleets.flower.identity import frozen_digest, joined_shapes, shapes_for, tensors_digest
from entire.fleets.flower.inbox import UNREADABLE, Allowance
from entire.fleets.flower.pace import Pace
from entire.fleets.flower.post import Letter, Post
from entire.fleets.flower.recruiting import Recruiter, admitted_nodes
from entire.learning.network import Network
from entire.settings.schema import Config
from entire.settings.table_task import TableTask
from entire.settings.training import LocalSection
from entire.state import Scope, State
from entire.weights import Weights, split

_SPARE_BYTES, _SPARE_OBJECTS, _CHUNK_BYTES = 2**22, 100, 2**20
_log = logging.getLogger("flwr.entire")


class FlowerFleet:
    """The nodes of a Flower grid. `description` tells them in words what the work is."""

    _notary: Notary

    def __init__(
        self, grid: Grid, config: Config, network: Network, description: Sequence[str], table: TableTask | None
    ) -> None:
        self._table = table
        self._config, self._network, self._description = config, network, list(description)
        self._post, self._seconds = Post(grid, _allowance(network)), config.federation.round_seconds
        privacy = privacy_policy(config)
        padded = config.federation.pad_private_rounds and not privacy.may_react_to_replies
        self._pace = Pace(self._seconds, config.federation.round_every) if padded else None
        self._signed: set[str] = set()
        self._greeted: set[str] = set()
        self._acknowledged: dict[str, wire.Acknowledgement] = {}
        self._intercepts: State = {}

    @contextmanager
    def training(self, state: State) -> Iterator[None]:
        """Each node's last intercept is committed with its round, so that a restart does not lose it."""
        self._intercepts = Scope(state, f"intercepts/{self._config.period.number}")
        yield

    def offer(self, offer: Offer) -> Iterator[Answer]:
        work = wire.Work(
            description=self._description,
            local=LocalSection(**self._config.training.model_dump(include=set(LocalSection.model_fields))),
            deadline=self._seconds,
            tensors=tensors_digest(self._network),
            frozen=frozen_digest(self._network),
        )
        nodes = admitted_nodes(self._post, self._config)
        self._greeted |= nodes.keys()
        return Recruiter(self._post, self._config, work, self._table).answers(offer, nodes)

    def attach(self, notary: Notary) -> None:
        self._notary = notary

    def confirm(self, terms: Mapping[str, Terms]) -> None:
        self._signed = set(terms)
        # After a restart, nodes need a moment to come back; rounds run meanwhile would be lost to them.
        self._post.online(lambda online: self._signed <= online.keys(), self._seconds)
        notices = {client: self._notice("confirmed", client, self._frozen) for client in terms}
        for client, content in self._tell(notices):
            self._note(client, content)

    def train(self, current: Round, invitations: Iterable[Invitation]) -> Iterator[Reply]:
        dated = self._pace.next_beat() if self._pace else None
        patience = 0 if self._pace else current.deadline
        online = self._post.online(lambda online: not self._signed.isdisjoint(online), patience)
        for client in online.keys() - self._signed - self._greeted:
            self._greeted.add(client)
            closed = Letter(client, online[client], wire.pack(wire.Notice(event="closed")))
            self._post.send(f"query.{wire.NOTICE}", closed, current.deadline)
        weights = current.weights
        model = self._packed(weights)
        letters = (
            Letter(invitation.client, online[invitation.client], self._task(current, invitation, model))
            for invitation in invitations
            if invitation.client in online
        )
        for client, content in self._post.exchange(f"train.{wire.TRAIN}", letters, current.deadline, dated):
            told = self._note(client, content)
            update = content if isinstance(content, Failure) else self._update(content, weights, told.fit)
            if isinstance(update, Weights) and told.version == 1 and wire.beyond_the_first_version(current.local):
                update = Failure("rejected", "an entire too old for these settings")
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

        online, model, found = self._post.online(), self._packed(weights), {}
        questions = {
            client: wire.Question(version=wire.VERSION, table=self._table, request=request, frozen=self._frozen)
            for client, request in requests.items()
            if client in online and can_answer(client)
        }
        letters = (Letter(client, online[client], self._with(model, client, questions[client])) for client in questions)
        for client, content in self._post.exchange(f"evaluate.{wire.ASSESS}", letters, self._seconds):
            with suppress(KeyError, ValueError):
                if isinstance(content, RecordDict):
                    found[client] = wire.body_of(content, Assessment)
        if silent := [online[client].name or client for client in questions if client not in found]:
            _log.warning("These nodes did not evaluate the model in time: %s.", ", ".join(silent[:20]))
        for client in requests.keys() - found.keys():
            if not requests[client].evaluate and (last := self._intercepts.get(client)) is not None:
                found[client] = Assessment(intercept=last.tolist())
        return found

    def train_ahead(self, likely: Round, invitations: Iterable[Invitation]) -> None:
        """A node is only ever asked for work that the ledger has promised to pay."""

    def notify(self, event: str, clients: Sequence[str]) -> None:
        """Nobody waits for their answers, which a suspended node has no reason to give."""
        online = self._post.online()
        for client in online.keys() & clients:
            notice = wire.pack(self._notice(event, client))
            self._post.send(f"query.{wire.NOTICE}", Letter(client, online[client], notice), self._seconds)

    def settle(self, clients: Sequence[str]) -> None:
        if self._pace:
            self._pace.next_beat()
        for _ in self._tell({client: self._notice("settled", client) for client in clients}):
            pass

    def _tell(self, notices: Mapping[str, wire.Notice]) -> Iterator[tuple[str, RecordDict | Failure]]:
        online = self._post.online()
        letters = (Letter(client, online[client], wire.pack(notices[client])) for client in notices if client in online)
        return self._post.exchange(f"query.{wire.NOTICE}", letters, self._seconds)

    @cached_property
    def _frozen(self) -> str | None:
        """It is first needed once the network has the run's own frozen weights."""
        return frozen_digest(self._network)

    def _note(self, client: str, content: RecordDict | Failure) -> wire.Acknowledgement:
        with suppress(KeyError, ValueError):
            if isinstance(content, RecordDict):
                self._acknowledged[client] = wire.body_of(content, wire.Acknowledgement)
                return self._acknowledged[client]
        return wire.Acknowledgement()

    def _keep_intercept(self, client: str, content: RecordDict) -> None:
        told = None
        if set(content.array_records.get("personal", ())) == {"intercept"}:
            with suppress(Exception):  # Bytes from a stranger can make NumPy raise nearly anything.
                told = Assessment(intercept=wire.arrays_of(content, "personal")["intercept"].tolist())
        if told:
            self._intercepts[client] = np.array(told.intercept, np.float32)

    def _packed(self, weights: Weights) -> RecordDict:
        named = split(weights.parameters, self._network.shapes)
        joined = split(weights.parameters, joined_shapes(self._network)) if self._frozen else {}
        return wire.pack(None, parameters=named, joined=joined, buffers=weights.buffers)

    def _with(self, model: RecordDict, client: str, body: wire.Call, correction: Array | None = None) -> RecordDict:
        """Frozen weights go only to a node that has not said that it holds them, such as one of version 1."""
        known = self._acknowledged.get(client)
        content = wire.pack(
            body,
            correction={} if correction is None else {"all": correction},
            frozen={} if known and known.has_frozen else self._network.read_frozen(),
        )
        content.update(model.array_records)
        if (joined := content.pop("joined", None)) and known and known.has_frozen:
            content["parameters"] = joined
        return content

    def _notice(self, event: str, client: str, frozen: str | None = None) -> wire.Notice:
        """Its plain fields are for nodes that know no signatures."""
        receipt = self._notary.receipt(event, client)
        return wire.Notice.model_validate_json(receipt).model_copy(update={"receipt": receipt, "frozen": frozen})

    def _task(self, current: Round, invitation: Invitation, model: RecordDict) -> RecordDict:
        notice, assignment = self._notice("invited", invitation.client, self._frozen), invitation.assignment
        task = wire.Task(
            version=wire.VERSION,
            table=self._table,
            notice=notice,
            local=current.local,
            seed=assignment.seed,
            checked_on=invitation.checked_on,
        )
        return self._with(model, invitation.client, task, assignment.correction)

    def _update(self, content: RecordDict, sent: Weights, fit: Fit | None) -> Weights | Failure:
        """The coordinator checks the buffers and the values."""
        shapes = shapes_for(content.array_records.get("changes", ()), self._network)
        # Names first: a stranger could have one large array read under very many of them.
        for group, names in (("changes", shapes.keys()), ("buffers", sent.buffers.keys())):
            if set(content.array_records.get(group, ())) != set(names):
                return Failure("rejected", WRONG_FORM)
        try:
            changes, buffers = wire.arrays_of(content, "changes"), wire.arrays_of(content, "buffers")
            forms = {name: (change.shape, change.dtype) for name, change in changes.items()}
        except Exception:  # Bytes from a stranger can make NumPy raise nearly anything.
            return UNREADABLE
        if forms != {name: (shape, sent.parameters.dtype) for name, shape in shapes.items()}:
            return Failure("rejected", WRONG_FORM)
        return FittedUpdate(np.concatenate([changes[name].ravel() for name in shapes]), buffers, fit)


def _allowance(network: Network) -> Allowance:
    """Each tensor is an object, and so is each chunk of its values."""
    weights = network.read()
    tensors = len(network.shapes) + len(weights.buffers)
    size = 2 * (weights.parameters.nbytes + sum(buffer.nbytes for buffer in weights.buffers.values()))
    return Allowance(size + 1024 * tensors + _SPARE_BYTES, 2 * tensors + size // _CHUNK_BYTES + _SPARE_OBJECTS)
