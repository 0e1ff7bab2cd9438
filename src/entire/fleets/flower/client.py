"""A node's handlers: answer the menu, train when invited, judge the model, and keep the receipts."""

import functools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode
from torch import nn

from entire.aggregation.fit import FittedUpdate
from entire.data.examples import AnyDataset, Collate, packed
from entire.errors import InputError
from entire.fleets.flower import wire
from entire.fleets.flower.identity import frozen_digest, shapes_for
from entire.fleets.flower.keeping import keep
from entire.fleets.flower.node_job import AppParts, NodeJob
from entire.fleets.flower.node_settings import NodeConfig
from entire.fleets.flower.signing import accepts, decide, would_sign
from entire.learning.local import OwnLoop, PlainTrainer, Turn
from entire.learning.losses import Loss
from entire.learning.network import Network
from entire.local_work import Assignment
from entire.weights import Weights, split

_log = logging.getLogger("flwr.entire")


def add_handlers(
    app: ClientApp,
    *,
    model: Callable[[], nn.Module] | None = None,
    data: Callable[[NodeConfig], AnyDataset] | None = None,
    test: Callable[[NodeConfig], AnyDataset] | None = None,
    loss: Loss = nn.functional.cross_entropy,
    local_train: OwnLoop | None = None,
    collate: Collate | None = None,
) -> None:
    """Let `app` answer the menu and train for pay, beside any handlers that it has.

    `model()` makes the server's architecture, and `data(node_config)` loads this node's examples. With
    `test(node_config)`, the node judges the final model on those. Without `model` and `data`, it trains on
    the table that its configuration names as `data`. `collate` makes a batch, as a `DataLoader`'s `collate_fn` does.

    The node's configuration gives `cost_per_round`, and optionally `receipts` (a file to which every
    notice is appended), `operator_key` (whose signature they must have), `max_epsilon`, `min_count`,
    `sensitivity`, `cost_exponent` and `device`. None of it is sent.
    """
    if (model is None) != (data is None) or (test and not data):
        raise InputError("add_handlers needs both model and data; or none of model, data and test, for a table.")
    client = _Client(AppParts(model, data, test, loss, local_train, collate))
    app.query(wire.SURVEY)(_discreet(client.describe_table))
    app.query(wire.MENU)(_discreet(client.choose))
    app.query(wire.NOTICE)(_discreet(client.take_notice))
    app.train(wire.TRAIN)(_discreet(client.train))
    app.evaluate(wire.ASSESS)(_discreet(client.assess))


def _discreet(
    handle: Callable[[RecordDict, NodeConfig], RecordDict],
) -> Callable[[Message, Context], Message]:
    """Flower would send an exception's text to the server, and it may hold a path or a cost."""

    @functools.wraps(handle)
    def handler(message: Message, context: Context) -> Message:
        try:
            return Message(handle(message.content, context.node_config), reply_to=message)
        except Exception as error:
            is_explained = isinstance(error, InputError)
            _log.error(
                "entire could not handle %s: %s", message.metadata.message_type, error, exc_info=not is_explained
            )
            return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "See the node's own log."), reply_to=message)

    return handler


@dataclass(frozen=True)
class _Client:
    """A node's handlers. A node keeps no state, so each message brings all that its handler needs."""

    app: AppParts

    def describe_table(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        _refuse_exact_figures(config)
        menu = _read(content, wire.MenuMessage)
        job = NodeJob(self.app, config, menu.table)
        return wire.pack(job.summary() if would_sign(menu, job) else None)

    def choose(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        if problem := _too_new(content):
            _log.error("entire: declined. %s", problem)
            return wire.pack(wire.Choice(version=wire.VERSION, unable="version"))
        menu = wire.body_of(content, wire.MenuMessage)
        choice = decide(menu, NodeJob(self.app, config, menu.table))
        return wire.pack(choice.model_copy(update={"version": menu.version}))

    def take_notice(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        notice = wire.body_of(content, wire.Notice)
        keep(notice, config)
        asked = notice.frozen is not None and self.app.model is not None
        has_frozen = asked and frozen_digest(NodeJob(self.app, config, None).network) == notice.frozen
        return wire.pack(self._acknowledgement(has_frozen))

    def train(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        task = _read(content, wire.Task)
        keep(task.notice, config)
        if task.notice.terms is None or not accepts(task.notice.terms, config):
            raise InputError(
                "The invitation's terms do not cover this node's cost_per_round, or exceed its max_epsilon."
            )
        job = NodeJob(self.app, config, task.table)
        job.refuse_too_few_examples()
        reply = self._acknowledgement(frozen_digest(job.network) == task.notice.frozen)
        weights = _received(content, job.network, reply.has_frozen)
        assignment = Assignment(task.seed, wire.arrays_of(content, "correction").get("all"))
        dataset = job.signed_examples(*task.checked_on) if task.checked_on else job.dataset
        trainer = PlainTrainer(job.network, packed([dataset]), job.loss, self.app.own_loop)
        start = time.perf_counter()
        (update,) = trainer.train(weights, task.local, [Turn(0, assignment)])
        _log.info("entire: trained round %s in %.3g seconds.", task.notice.round, time.perf_counter() - start)
        assert isinstance(update, FittedUpdate)
        reply.fit, personal = update.fit, {}
        if update.intercept is not None and task.notice.terms.epsilon is None:  # In case it is away at the close.
            personal["intercept"] = update.intercept
        shapes = shapes_for(content.array_records["parameters"], job.network)
        return wire.pack(reply, changes=split(update.parameters, shapes), buffers=update.buffers, personal=personal)

    def assess(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        from entire.learning.assessing import assess

        _refuse_exact_figures(config)
        question = _read(content, wire.Question)
        job = NodeJob(self.app, config, question.table, question.request.min_count)
        weights = _received(content, job.network, frozen_digest(job.network) == question.frozen)
        request = question.request.model_copy(update={"min_count": job.min_count})
        return wire.pack(assess(job.network, weights, job.dataset, job.held_out, job.loss, request, self.app.own_loop))

    def _acknowledgement(self, has_frozen: bool) -> wire.Acknowledgement:
        assesses = self.app.data is None or self.app.test is not None
        return wire.Acknowledgement(version=wire.VERSION, has_frozen=has_frozen, assesses=assesses)


def _too_new(content: RecordDict) -> str | None:
    version = wire.body_of(content, wire.Versioned).version
    problem = f"The server's messages have version {version}, and this node's entire has {wire.VERSION}. Upgrade it."
    return problem if version > wire.VERSION else None


def _read(content: RecordDict, kind: type[wire.Body]) -> wire.Body:
    if problem := _too_new(content):
        raise InputError(problem)
    return wire.body_of(content, kind)


def _refuse_exact_figures(config: NodeConfig) -> None:
    if "max_epsilon" in config or "max_delta" in config:
        raise InputError(
            "The server asks for exact figures on this node's rows, which max_epsilon and max_delta forbid."
        )


def _received(content: RecordDict, network: Network, has_frozen: bool) -> Weights:
    parameters = wire.arrays_of(content, "parameters")
    shapes = shapes_for(parameters, network)
    if {name: array.shape for name, array in parameters.items()} != shapes:
        raise InputError("This node's model has other parameters than the server's. Use the same model on both.")
    if frozen := wire.arrays_of(content, "frozen"):
        network.load_frozen(frozen)
    elif not has_frozen:
        raise InputError("This node's frozen weights have changed since it signed. Load those of the server.")
    flat = np.concatenate([parameters[name].ravel() for name in shapes])
    return Weights(flat, wire.arrays_of(content, "buffers"))
