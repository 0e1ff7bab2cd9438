"""What a partner is shown before it approves: the plan, what would leave its machine, and its contract.

Nothing here reaches the network, and none of the operator's code is run.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from entire.core.errors import InputError
from entire.core.text import Sheet, counted, listed, number
from entire.data.tabular.client_table import ClientTable
from entire.data.tabular.encoding import OTHER, Preprocessing
from entire.data.tabular.encoding_agreement import agree
from entire.data.tabular.identifiers import FEW_VALUES, are_people
from entire.data.tabular.summary import ColumnSummary, TableSummary
from entire.flower.node.consent import contract_for
from entire.flower.node.home import Approval, Contract
from entire.flower.node.settings import NodeSettings
from entire.flower.plan import Plan, Proposal
from entire.learning.choice import kind_of
from entire.reporting.offer_page import duration
from entire.reporting.page import Part
from entire.tables.options import header_key

_KINDS = {"names": "names: no value", "ids": "ids: no value", "empty": "next to no values"}


@dataclass(frozen=True)
class Disclosure:
    """A proposal as it bears on one table. `summary` is exactly what a survey would get, unless the plan is private."""

    approval: Approval
    summary: TableSummary
    min_count: int
    warnings: list[str]

    def parts(self) -> list[Part]:
        proposal, contract = self.approval.proposal, self.approval.contract
        summary = [self._summary_sheet()] if contract and not proposal.plan.private else []
        return [
            Part("The plan", list(self._plan(proposal.plan, proposal.deadline))),
            Part("What leaves this machine", list(self._sent(proposal.plan)), sheets=summary),
            Part("Your contract", list(self._contract(contract))),
        ]

    def blocks(self) -> Iterator[Sheet | str]:
        for part in self.parts():
            yield from ("", part.title, *(f"  {line}" for line in part.lines))
            yield from part.sheets
        yield ""

    def document(self) -> dict[str, Any]:
        approval, plan = self.approval, self.approval.proposal.plan
        return {
            "fits": True,
            "plan": plan.model_dump(mode="json", exclude={"code"}),
            "code_hash": plan.code_digest,
            "columns": approval.columns,
            "summary": None if plan.private or not approval.contract else self.summary.model_dump(mode="json"),
            "contract": approval.contract and approval.contract.model_dump(),
            "warnings": self.warnings,
        }

    def _plan(self, plan: Plan, deadline: float) -> Iterator[str]:
        approval, screening = self.approval, plan.screening
        used = [name for name in approval.columns if name not in approval.withheld]
        model = "the operator's own code" if plan.code else "built in"
        data = plan.table.data
        aim = f"the risk of {data.label!r} over the time in {data.time!r}" if data.time else repr(data.label)
        yield f"Predict {aim} from: {', '.join(used)}."
        if data.group:
            yield f"Rows with one {data.group!r} are a group, which is never split. Its value stays here."
        yield f"The model is {plan.table.model} ({model}). Your table fits the plan: {self.summary.rows:,} rows train."
        work = "one pass" if kind_of(plan.table.model).sums else counted(plan.local.local_epochs, "epoch")
        yield f"A round is {work} on your rows, within {duration(deadline)}."
        is_promised = plan.private and approval.contract and approval.contract.epsilon is not None
        yield "The models are differentially private." if is_promised else "There is no differential privacy."
        yield "You get the final model." if plan.shares_model else "You do not get the final model."
        if screening.enabled:
            yield "Updates are screened. Pay for one that fails is held until the operator rules."
        if screening.spot_checks:
            held = " All pay is held until then." if screening.hold_until_checked else ""
            auditor = f", whose key is {screening.auditor_key}" if screening.auditor_key else ""
            yield f"An auditor{auditor} repeats {screening.spot_checks} of your updates at your site.{held}"

    def _sent(self, plan: Plan) -> Iterator[str]:
        least = f"{self.min_count} {plan.table.data.counted}"
        yield f"No row, and no figure that rests on fewer than {least}. Your key and your cost stay here."
        if self.approval.contract is None:
            yield "Your public key, and that you decline."
            return
        digest = " and their digest" if plan.screening.spot_checks else ""
        yield f"At sign-up: your public key, the item that you pick, and the number of your training rows{digest}."
        intercept = ", and your intercept" if plan.local.personalise and not plan.private else ""
        update = kind_of(plan.table.model).sums or "the change that training makes to the model"
        yield f"In each round: {update}{intercept}."
        if not plan.private:
            yield "At the close: scores on your held-out rows, as sums and pooled counts, also with a column shuffled."
            yield (
                "Once, at the close: the loss's gradient and curvature in the model's last layer, summed over your "
                "training rows and over your held-out rows. They tell what you add to the model, and change no pay. "
                "With them goes whether your labels seem unrelated to the model's predictions."
            )
            yield "Before sign-up: your headers, and this summary of your training rows."

    def _summary_sheet(self) -> Sheet:
        summary = self.summary
        rows = [[column.name, _figures(column)] for column in (summary.label, *summary.columns)]
        groups = f" in {summary.groups:,} groups" if summary.groups else ""
        note = f"{summary.rows:,} rows{groups}, {summary.unlabelled:,} without a label; evidence {summary.evidence:g}."
        note += f" Other headers: {', '.join(summary.ignored)}." if summary.ignored else ""
        return Sheet("The summary", ["column", "figures"], rows, note, text_columns=2)

    def _contract(self, contract: Contract | None) -> Iterator[str]:
        cost, floor = self.approval.settings["cost_per_round"], self.approval.min_price
        if contract is None:
            yield f"No item covers a cost of {number(cost)} a round within your limits, so the node declines."
        else:
            currency, rounds = f" {contract.currency}" if contract.currency else "", contract.level * contract.rounds
            yield f"{number(contract.price)}{currency} a round, in about {rounds:.4g} of {contract.rounds:,} rounds."
            yield (
                f"Expected earnings: {number(contract.reward)}{currency}, against a cost of {number(cost * rounds)}. "
                "They are lower if the budget needs fewer invitations, or if you miss some."
            )
            if contract.least_price:
                sized = "This menu is made for your size" if contract.by_size else "Each size may get a menu of its own"
                yield (
                    f"{sized}, and sizes are settled at sign-up. You approve that this may change your share of the "
                    f"rounds, while a round pays at least {number(contract.least_price)}{currency}."
                )
            if contract.epsilon is not None:
                yield f"Privacy over all your periods: ε = {contract.epsilon:.4g}, δ = {contract.delta:g}."
        rule = f", unless a round still pays {number(floor)}" if floor is not None else ""
        yield f"Another plan waits for your approval. So does any other cut in price or reward{rule}."


def disclose(proposal: Proposal, settings: Mapping[str, Any], min_price: float | None) -> Disclosure:
    """It raises if the table does not fit the plan."""
    plan, own, path = proposal.plan, NodeSettings.of(settings, has_table=True), Path(settings["data"])
    known = proposal.encoding or plan.table.encoding
    job = ClientTable(plan.table.model_copy(update={"encoding": known}), settings, own.min_count)
    try:
        summary = job.summary(path)
        warnings = job.examples(path).notes if known else []
    except InputError as error:
        raise InputError(f"The table does not fit the plan. {error}") from error
    try:
        warnings += agree({"you": summary}, job.data, Preprocessing.model_validate(known) if known else None).warnings
    except InputError as error:  # The server judges all tables together, and may find otherwise.
        warnings.append(f"On your table alone the run would be refused, so tell the operator: {error}")
    columns = [column.name for column in summary.columns]
    if plan.table.encoding:
        wanted = {header_key(feature["column"]) for feature in plan.table.encoding["features"]}
        columns = [name for name in columns if header_key(name) in wanted]
    withheld = [
        one.name for one in summary.columns if one.kind in ("names", "ids") and are_people(one.name, FEW_VALUES)
    ]
    approval = Approval(
        proposal=proposal,
        contract=contract_for(proposal.prices, settings),
        headers=summary.headers,
        columns=columns,
        withheld=withheld,
        settings=dict(settings),
        min_price=min_price,
    )
    return Disclosure(approval, summary, job.data.min_count, warnings)


def _figures(column: ColumnSummary) -> str:
    parts = [_KINDS[column.kind]] if column.kind in _KINDS else []
    if moments := column.moments:
        kind = "whole numbers" if moments.whole else "numbers"
        kind += " (days since 1970)" if column.kind == "date" else ""
        parts.append(
            f"{moments.count:,} {kind}, mean {moments.mean:.6g}, deviation {moments.deviation:.6g}, "
            f"within {moments.reach:g} of the mean" + ", with a long tail" * moments.long_tail
        )
    if column.cycles:
        parts.append(f"these vary: {', '.join(column.cycles)}")
    if column.day_first is not None:
        parts.append("day first" if column.day_first else "month first")
    if column.values:
        counts = [*column.values.items(), *([(OTHER, column.other)] if column.other else [])]
        parts.append(listed([f"{name or '(empty)'}: {rows:,}" for name, rows in counts], len(counts)))
    if column.codes:
        parts.append(f"codes for a gap {column.codes}")
    if (column.unexplained, column.trend) != (1, 0):
        parts.append(f"with the label: unexplained {column.unexplained:g}, trend {column.trend:g}")
    return "; ".join(parts) or column.kind
