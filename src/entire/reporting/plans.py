"""A plan and an estimate, as tables, sentences and a chart."""

import math

from entire.contracts.estimation import Estimate
from entire.contracts.planning import CostRise, Plan
from entire.core.text import Sheet, counted, listed, number, percent
from entire.reporting.charts import Chart, Series


def plan_sheet(plan: Plan) -> Sheet:
    rows = [
        [
            ("* " if row.budget == plan.budget else "") + number(row.budget),
            number(row.expected_spend),
            number(row.variance_factor or math.inf),
            number(row.expected_cohort),
            percent(row.rent / row.expected_spend if row.expected_spend else None),
            percent(row.saving_over_pooled),
        ]
        for row in plan.budgets
    ]
    note = (
        "* is your budget. The variance factor is the sampling noise against full participation. Rent is the "
        "share of the spend that lies above clients' costs. The saving is against one contract for all "
        "with the same variance factor."
    )
    columns = ["budget", "spend", "variance factor", "cohort", "rent", "saving over pooled"]
    return Sheet("What each budget buys", columns, rows, note)


def plan_lines(plan: Plan) -> list[str]:
    low, middle, high = map(number, plan.sign_ups.spend)
    lines = []
    if plan.recommended_rounds:
        lines.append(
            f"Recommended for this budget, at the same cost for a round: {counted(plan.recommended_rounds, 'round')}."
        )
    if plan.least_budget is not None:
        step = 10 ** (math.floor(math.log10(plan.least_budget)) - 3)
        enough = math.ceil(plan.least_budget / step - 1e-4) * step
        lines.append(f"The least budget for a variance factor of {plan.wanted_variance_factor:g} is {number(enough)}.")
    lines.append(
        f"Nine in ten random sign-ups promise between {low} and {high} (median {middle}), and "
        f"{percent(plan.sign_ups.chance_over_budget)} promise more than the budget."
    )
    if min(plan.sign_ups.scale) < 1:
        scales = ", ".join(f"{scale:.3f}" for scale in plan.sign_ups.scale)
        lines.append(
            f"At the low, median and high sign-up, levels and rewards are scaled by {scales} to fit the budget."
        )
    unspent = ", ".join(f"{number(row.unspent)} at {row.availability:.0%}" for row in plan.dropouts)
    return [
        *lines,
        *map(_cost_rise_line, plan.cost_rises),
        f"Dropouts would leave unspent, by availability: {unspent}.",
    ]


def _cost_rise_line(rise: CostRise) -> str:
    moves = [
        f"cost {number(move.cost)} " + ("stays out" if move.item is None else f"takes item {move.item}")
        for move in reversed(rise.moves)
    ]
    return (
        f"If real costs are {rise.rise:.0%} higher, {percent(rise.switching)} of clients switch item, "
        f"{percent(rise.staying_out)} stay out, and the spend is {number(rise.expected_spend)}"
        + (f": {listed(moves)}." if moves else ".")
    )


def plan_chart(plan: Plan, one_contract: list[float]) -> Chart:
    """`one_contract` holds the pooled contract's variance factor at each of the plan's budgets."""
    budgets = [row.budget for row in plan.budgets]
    variances = [row.variance_factor or math.nan for row in plan.budgets]
    chosen = (plan.budget, variances[budgets.index(plan.budget)])
    series = [
        Series("the menu", budgets, variances, "marked", peak=chosen),
        Series("pooled", budgets, one_contract, "marked"),
    ]
    title = "What each budget buys (star: yours)"
    return Chart("plan", title, "budget", "variance factor (lower is better)", series, log_x=True, log_y=True)


def estimate_sheet(estimate: Estimate, column: str, per_round: bool) -> Sheet:
    rows = [[number(cost), percent(share)] for cost, share in zip(estimate.costs, estimate.shares, strict=True)]
    note = (
        f"Against an unlimited menu, {counted(len(rows), 'item')} raise the variance factor by "
        f"{estimate.loss:.2%}. A new client is dearer than any seen with probability {estimate.chance_dearer:.2g}."
    )
    if estimate.margin:
        note += f" The highest cost includes a margin of {percent(estimate.margin)}."
    elif estimate.chance_dearer > 0.05:
        note += " Such a client would decline; --margin leaves it room."
    if not per_round:
        note += " Each cost is taken to be for a whole run. If it is for one round, add --per-round."
    if estimate.left_out:
        note += f" The dearest {percent(estimate.left_out)} are left out, so the model will lack their data."
    return Sheet(f"Types from {counted(estimate.observations, 'cost')} in {column!r}", ["cost", "share"], rows, note)
