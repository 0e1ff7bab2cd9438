"""A node's handlers: answer the menu, train when invited, judge the model, and keep the receipts."""

import functools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from entire.core.errors import InputError
from entire.core.text import visible
from entire.core.weights import Assignment, PersonalUpdate, Weights
from entire.evaluation.assessment import Request
from entire.flower import messages
from entire.flower.node.job import AppParts, NodeJob
from entire.flower.node.receipts import keep
from entire.flower.node.settings import NodeConfig
from entire.flower.node.signup import accepts, decide, would_sign
from entire.learning.worker import Worker

if TYPE_CHECKING:
    from torch import nn

    from entire.data.examples import AnyDataset, Collate
    from entire.torch.losses import Loss
    from entire.torch.own_loop import OwnLoop

_log = logging.getLogger("flwr.entire")


def add_handlers(
    app: ClientApp,
    *,
    model: "Callable[[], nn.Module] | None" = None,
    data: "Callable[[NodeConfig], AnyDataset] | None" = None,
    test: "Callable[[NodeConfig], AnyDataset] | None" = None,
    loss: "Loss | None" = None,
    local_train: "OwnLoop | None" = None,
    collate: "Collate | None" = None,
) -> None:
    """Let `app` answer the menu and train for pay, beside any handlers that it has.

    `model()` makes the server's architecture, and `data(node_config)` loads this node's examples. With
    `test(node_config)`, the node judges the final model on those. Without `model` and `data`, it trains on
    the table that its configuration names as `data`. `collate` makes a batch, as a `DataLoader`'s `collate_fn` does.
    `loss` is cross-entropy by default.

    The node's configuration gives `cost_per_round`, and optionally `receipts` (a file to which every
    notice is appended), `operator_key` (whose signature they must have), `max_epsilon`, `min_count`,
    `sensitivity`, `cost_exponent` and `device`. None of it is sent.
    """
    if (model is None) != (data is None) or (test and not data):
        raise InputError("add_handlers needs both model and data; or none of model, data and test, for a table.")
    client = Handlers(AppParts(model, data, test, loss, local_train, collate))
    app.query(messages.SURVEY)(_discreet(client.describe_table))
    app.query(messages.MENU)(_discreet(client.choose))
    app.query(messages.NOTICE)(_discreet(client.take_notice))
    app.train(messages.TRAIN)(_discreet(client.train))
    app.evaluate(messages.ASSESS)(_discreet(client.assess))
    app.evaluate(messages.VALUE)(_discreet(client.tell_value))


def _discreet(handle: Callable[[RecordDict, NodeConfig], RecordDict]) -> Callable[[Message, Context], Message]:
    @functools.wraps(handle)
    def handler(message: Message, context: Context) -> Message:
        return reply_to(message, lambda: handle(message.content, context.node_config))

    return handler


def reply_to(message: Message, answer: Callable[[], RecordDict]) -> Message:
    """Flower would send an exception's text to the server, and it may hold a path or a cost."""
    try:
        return Message(answer(), reply_to=message)
    except Exception as error:
        is_explained = isinstance(error, InputError)
        kind = message.metadata.message_type
        _log.error("entire could not handle %r: %s", kind[:40], visible(str(error)), exc_info=not is_explained)
        return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "See the node's own log."), reply_to=message)


@dataclass(frozen=True)
class Handlers:
    """A node's handlers. Each message brings all that its handler needs, so a node may start anew at any time."""

    app: AppParts

    def describe_table(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        _refuse_exact_figures(config)
        menu = read_body(content, messages.MenuMessage)
        job = NodeJob(self.app, config, menu.table)
        return messages.pack(job.summary if would_sign(menu, job) else None)

    def choose(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        try:
            menu = read_body(content, messages.MenuMessage)
        except InputError as error:
            _log.error("entire: declined. %s", error)
            return messages.pack(messages.Choice(unable="version"))
        return messages.pack(decide(menu, NodeJob(self.app, config, menu.table)))

    def take_notice(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        notice = read_body(content, messages.Notice)
        if notice.refusal:
            _log.warning("entire: this node is not in the run: %r", notice.refusal[:300])
        else:
            keep(notice, config)
        asked = notice.frozen is not None and self.app.model is not None
        has_frozen = asked and NodeJob(self.app, config, None).worker.frozen_digest() == notice.frozen
        return messages.pack(self._acknowledgement(has_frozen))

    def train(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        task = read_body(content, messages.Task)
        standing = keep(task.notice, config)
        if standing.terms is None or not accepts(standing.terms, config):
            raise InputError(
                "The invitation's terms do not cover this node's cost_per_round, or exceed its max_epsilon."
            )
        job = NodeJob(self.app, config, task.table)
        job.refuse_too_few_examples()
        reply = self._acknowledgement(job.worker.frozen_digest() == task.notice.frozen)
        weights = _received(content, job.worker, reply.has_frozen)
        assignment = Assignment(task.seed, messages.arrays_of(content, "correction").get("all"))
        worker = job.signed_worker(*task.checked_on) if task.checked_on else job.worker
        start = time.perf_counter()
        update = worker.work(weights, task.local, assignment)
        _log.info("entire: trained round %s in %.3g seconds.", standing.round, time.perf_counter() - start)
        intercept = update.intercept if isinstance(update, PersonalUpdate) and standing.terms.epsilon is None else None
        personal = {} if intercept is None else {"intercept": intercept}  # In case it is away at the close.
        return messages.pack(reply, changes={"all": update.parameters}, buffers=update.buffers, personal=personal)

    def assess(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        worker, weights, request = self._asked(content, config)
        return messages.pack(worker.assess(weights, request))

    def tell_value(self, content: RecordDict, config: NodeConfig) -> RecordDict:
        worker, weights, request = self._asked(content, config)
        told = vars(worker.value_sums(weights, request))
        return messages.pack(None, **{name: sums.arrays() for name, sums in told.items() if sums})

    def _asked(self, content: RecordDict, config: NodeConfig) -> tuple[Worker, Weights, Request]:
        _refuse_exact_figures(config)
        question = read_body(content, messages.Question)
        job = NodeJob(self.app, config, question.table, question.request.min_count)
        weights = _received(content, job.worker, job.worker.frozen_digest() == question.frozen)
        return job.worker, weights, question.request.model_copy(update={"min_count": job.min_count})

    def _acknowledgement(self, has_frozen: bool) -> messages.Acknowledgement:
        assesses = self.app.data is None or self.app.test is not None
        return messages.Acknowledgement(has_frozen=has_frozen, assesses=assesses)


def read_body(content: RecordDict, kind: type[messages.Body]) -> messages.Body:
    if (version := messages.version_of(content)) != messages.VERSION:
        raise InputError(
            f"The server's messages have version {version}, and this node's {messages.VERSION}. Upgrade the older."
        )
    return messages.body_of(content, kind)


def _refuse_exact_figures(config: NodeConfig) -> None:
    if "max_epsilon" in config or "max_delta" in config:
        raise InputError(
            "The server asks for exact figures on this node's rows, which max_epsilon and max_delta forbid."
        )


def _received(content: RecordDict, worker: Worker, has_frozen: bool) -> Weights:
    parameters = messages.arrays_of(content, "parameters").get(worker.tensors_digest())
    if parameters is None or not worker.layout.holds(parameters):
        raise InputError("This node's model has other parameters than the server's. Use the same model on both.")
    if frozen := messages.arrays_of(content, "frozen"):
        worker.load_frozen(frozen)
    elif not has_frozen:
        raise InputError("This node's frozen weights have changed since it signed. Load those of the server.")
    return Weights(parameters, messages.arrays_of(content, "buffers"))
