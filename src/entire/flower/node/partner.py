"""A partner's node: the ordinary handlers, behind a check of every message against what its owner has approved."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from flwr.app import Message, RecordDict

from entire.config.data import TableFormat
from entire.config.resolved import LocalTraining, TableTask
from entire.core.errors import InputError
from entire.core.files import write_whole
from entire.core.text import money, visible
from entire.evaluation.assessment import Assessment
from entire.evaluation.client_scores import client_scores
from entire.evaluation.metrics import Units
from entire.flower import messages
from entire.flower.node import consent
from entire.flower.node.handlers import Handlers, read_body, reply_to
from entire.flower.node.home import Approval, Home, Signature
from entire.flower.node.job import AppParts, NodeJob
from entire.flower.node.receipts import keep
from entire.flower.plan import Prices, Proposal
from entire.inference.loading import partners_copy
from entire.inference.model_card import CARD, ModelCard
from entire.ledger.folder import MODEL, PREPROCESSING
from entire.ledger.receipt_file import read_line
from entire.tables.options import header_key

_MOST_ENCODINGS = 20  # Sign-up fits it anew for each partner that drops out, and after a crash.
_MOST_VALUATIONS = 3  # One in a period, which a crash at the close repeats. Many would average their blur away.
_MOST_REPEATS = 50  # Of rounds that a crash cut short.


class Partner:
    """`tell` is given lines for the owner. `ending` is set once the period has nothing more for this node."""

    def __init__(self, home: Home, tell: Callable[[str], None]) -> None:
        self._home, self._tell, self._name = home, tell, home.invitation.name
        self.ending: str | None = None
        self._ways = {
            f"query.{messages.SURVEY}": self._describe_table,
            f"query.{messages.MENU}": self._choose,
            f"query.{messages.NOTICE}": self._take_notice,
            f"train.{messages.TRAIN}": self._train,
            f"evaluate.{messages.ASSESS}": self._assess,
            f"evaluate.{messages.VALUE}": self._tell_value,
            f"query.{messages.OUTCOME}": self._take_outcome,
        }

    def answer(self, message: Message) -> Message:
        def handle() -> RecordDict:
            if (way := self._ways.get(message.metadata.message_type)) is None:
                raise InputError("The server sent a kind of message that no plan has.")
            if (approval := self._home.approval) is None:  # Another `entire join` may have renewed it meanwhile.
                raise InputError("Nothing is approved. Run `entire join` again.")
            if self._home.state.stage == "left" and way not in (self._take_notice, self._take_outcome):
                raise InputError("This node has left.")
            self._config: dict[str, Any] = approval.settings | self._home.receipt_keeping
            self._go_by(approval)
            return way(message.content)

        return reply_to(message, handle)

    def _go_by(self, approval: Approval) -> None:
        plan = approval.proposal.plan
        parts = AppParts(code=self._home.code_folder(plan))
        self._approval, self._handlers = approval, Handlers(parts)

    def _as_signed(self, table: TableTask | None, local: LocalTraining, *, is_work: bool = True) -> Signature:
        """Work is done only within an open period, and only on what was signed for it."""
        signed = self._home.state.signed
        if signed is None or (is_work and not (signed.is_open and self._approval.contract)):
            raise InputError("The server asks for work, and this node has no contract for any.")
        self._go_by(signed.approval)
        consent.check_table(signed.approval, table)
        consent.check_work(signed.approval, local)
        if table is None or table.encoding != signed.encoding:
            raise InputError("The server asks for another encoding than this node signed with.")
        return signed

    def _describe_table(self, content: RecordDict) -> RecordDict:
        menu = read_body(content, messages.MenuMessage)
        job = NodeJob(self._handlers.app, self._config, menu.table)
        if refusal := self._refusal(menu, job):
            return refusal if self.ending == "waiting" else messages.pack(None)
        self._refuse_if_private()
        return messages.pack(job.summary)

    def _choose(self, content: RecordDict) -> RecordDict:
        menu = read_body(content, messages.MenuMessage)
        if refusal := self._refusal(menu, NodeJob(self._handlers.app, self._config, menu.table)):
            return refusal
        encoding, state = menu.table.encoding if menu.table else None, self._home.state
        tried = state.encodings + (state.signed is None or state.signed.encoding != encoding)
        if tried > _MOST_ENCODINGS:  # Each answer counts the rows that an encoding can use.
            raise InputError(
                "The server keeps changing the encoding, which could single out rows. Ask the operator why."
            )
        choice = messages.body_of(self._handlers.choose(content, self._config), messages.Choice)
        if choice.item is None or (contract := consent.contract_for(menu, self._config)) is None:
            self._end("unable", "The node cannot do the work, for the reason above.")
        else:
            signed = Signature(approval=self._approval, contract=contract, encoding=encoding)
            self._home.note(signed=signed, encodings=tried, pending=None, scores=None, stage="online")
            pay = f"{contract.price:,.6g} {contract.currency or ''}".rstrip()
            self._tell(f"Signed the menu: {visible(pay[:60])} a round, in up to {contract.level:.1%} of the rounds.")
        return messages.pack(choice if menu.spot_checks else choice.model_copy(update={"commitment": None}))

    def _refusal(self, menu: messages.MenuMessage, job: NodeJob) -> RecordDict | None:
        """The answer to a menu that is not to be signed. It holds nothing of the table."""
        if menu.plan is None or menu.deadline is None:
            raise InputError("The server sent a menu without its plan.")
        prices = Prices.model_validate(menu.model_dump(include=set(Prices.model_fields)))
        proposal = Proposal(
            plan=menu.plan, prices=prices, deadline=menu.deadline, encoding=self._approval.proposal.encoding
        )
        if found := consent.changes(self._approval, proposal):
            self._await_approval(proposal, found)
            return messages.pack(messages.Choice(unable="approval"))
        consent.check_table(self._approval, menu.table)
        if menu.spot_checks != menu.plan.screening.spot_checks or (menu.work and menu.work.local != menu.plan.local):
            raise InputError("The server's menu contradicts its own plan.")
        if consent.contract_for(prices, self._config) is None:
            self._end("declined", "Declined: no item of the menu covers your cost within your limits.")
            return messages.pack(messages.Choice())
        known = set(map(header_key, self._approval.headers))
        headers = () if menu.plan.private else job.summary.headers
        if new := [name for name in headers if header_key(name) not in known]:
            self._await_approval(proposal, [f"the table has the new column {new[0]!r}"])
            return messages.pack(messages.Choice(unable="approval"))
        return None

    def _await_approval(self, proposal: Proposal, changes: list[str]) -> None:
        self._home.note(pending=proposal)
        self._end(
            "waiting",
            f"Nothing was signed or sent, since this waits for your approval: {'; '.join(changes[:10])}. "
            "Run `entire join` again to see it all, and to approve it.",
        )

    def _take_notice(self, content: RecordDict) -> RecordDict:
        if refusal := read_body(content, messages.Notice).refusal:
            self._end("refused", f"This node is not in the period: {refusal[:300]!r}.")
            return messages.pack(None)
        return self._handlers.take_notice(content, self._config)

    def _train(self, content: RecordDict) -> RecordDict:
        task = read_body(content, messages.Task)
        signed = self._as_signed(task.table, task.local)
        standing = messages.Standing.model_validate(read_line(task.notice.receipt or "").fields)
        consent.check_terms(signed.contract, standing.terms)
        if standing.event != "invited" or signed.updates >= signed.contract.rounds + _MOST_REPEATS:
            raise InputError("The server asks for more rounds than this node signed for.")
        self._home.note(signed=signed.model_copy(update={"updates": signed.updates + 1}))
        if task.checked_on and not self._approval.proposal.plan.screening.spot_checks:
            raise InputError("The server asks for work on a part of the rows, which only spot checks need.")
        reply = self._handlers.train(content, self._config)
        self._tell(f"Round {standing.round}: trained. Earned before it: {standing.earned}, and held: {standing.held}.")
        return reply

    def _assess(self, content: RecordDict) -> RecordDict:
        question = read_body(content, messages.Question)
        self._as_signed(question.table, question.request.local)
        self._refuse_if_private()
        reply = self._handlers.assess(content, self._config)
        self._keep_scores(messages.body_of(reply, Assessment), question.table)
        return reply

    def _tell_value(self, content: RecordDict) -> RecordDict:
        question = read_body(content, messages.Question)
        signed = self._as_signed(question.table, question.request.local)
        self._refuse_if_private()
        if signed.valuations >= _MOST_VALUATIONS:
            raise InputError("The server keeps asking for the sums that tell this node's value. Ask the operator why.")
        self._home.note(signed=signed.model_copy(update={"valuations": signed.valuations + 1}))
        return self._handlers.tell_value(content, self._config)

    def _take_outcome(self, content: RecordDict) -> RecordDict:
        outcome = read_body(content, messages.Outcome)
        standing = keep(outcome.notice, self._config)
        if (file := messages.arrays_of(content, "model").get("file")) is not None:
            self._as_signed(outcome.table, outcome.request.local, is_work=False)
            self._keep_model(outcome, file.tobytes())
        currency = self._approval.proposal.prices.basis.currency
        earned, held = (money(Decimal(one), currency) for one in (standing.earned, standing.held))
        model = f" The model is in {self._home.folder}." if file is not None else ""
        self._end("finished", f"The period is over. You have earned {earned}, and {held} is held.{model}")
        return messages.pack(None)

    def _keep_model(self, outcome: messages.Outcome, file: bytes) -> None:
        assert outcome.table
        own = {key: value for key, value in self._config.items() if key in TableFormat.model_fields}
        table = outcome.table.model_copy(update={"data": outcome.table.data.model_copy(update=own)})
        folder, code = self._home.folder, self._handlers.app.code
        card = ModelCard(
            name=self._name, table=table, personal=outcome.personal, code=f"code/{code.name}" if code else None
        )
        partners_copy(folder, card, file)  # A file that is no such model is refused.
        if self._home.state.scores is None:  # Nobody asked for them, as under privacy, and they stay here.
            worker = NodeJob(self._handlers.app, self._config, outcome.table).worker
            found = worker.assess(worker.weights_in(file), outcome.request)
            self._keep_scores(found, outcome.table)
            card.personal = card.personal or found.intercept
        (folder / CARD).unlink(missing_ok=True)  # So that a kill never leaves one period's card with another's model.
        write_whole(folder / MODEL, file)
        write_whole(folder / PREPROCESSING, json.dumps(table.encoding, indent=1))
        write_whole(folder / CARD, card.model_dump_json(indent=1))

    def _keep_scores(self, found: Assessment, table: TableTask | None) -> None:
        if found.shared and table:
            self._home.note(scores=client_scores(self._name, self._name, found, Units.of(table.encoding)))

    def _refuse_if_private(self) -> None:
        if self._approval.proposal.plan.private:
            raise InputError("The server asks for exact figures on this node's rows, which a private plan rules out.")

    def _end(self, stage: str, line: str) -> None:
        signed = self._home.state.signed
        self._home.note(stage=stage, signed=signed and signed.model_copy(update={"is_open": False}))
        self._tell(line)
        self.ending = stage
