"""Each client's value beside its pay: for the terminal, the report and the console."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np

from entire.core.text import Sheet, counted, listed, money, percent, spread
from entire.ledger.books import Books
from entire.ledger.entries import Estimate
from entire.ledger.values import Values, Worth, has_values, values_of
from entire.reporting.charts import Chart, Series
from entire.reporting.estimates import brief, ends_of, with_interval
from entire.reporting.page import Part

ADVICE = {"invite": "invite again", "unclear": "unclear", "review": "review first", "unknown": "not measured"}
VALUE_CHART = "value"
_METHODS = {
    "estimated": "It is estimated by one step in the model's last layer, from sums that the clients report.",
    "retrained": "The model was trained again without each client, on the same rounds.",
}
_MOST_LISTED, _MOST_DRAWN, _MOST_WHISKERS, _MOST_ALIKE = 200, 2000, 50, 3


def values_document(values: Values) -> dict[str, Any]:
    return asdict(values) | {"clients": [asdict(one) | {"earned_exact": f"{one.earned:f}"} for one in values.clients]}


def value_text(worth: Worth) -> str:
    return with_interval(None if worth.value is None else _estimate(worth), brief)


def _estimate(worth: Worth) -> Estimate:
    return Estimate(value=worth.value or 0, low=worth.low, high=worth.high)


def value_lines(values: Values) -> list[str]:
    """The advice, which claims no more than the intervals show."""
    named = {kind: [one.label for one in values.clients if one.advice == kind] for kind in ADVICE}
    apart = [one.label for one in values.clients if not one.explained]
    claims = [
        (named["invite"], "Invite again, since the model is clearly worse without each: {}."),
        (named["review"][::-1], "Review before you invite again, since each hurts the model or looks faulty: {}."),
        (named["unclear"], "The held-out rows cannot tell whether these help or hurt: {}."),
        (named["unknown"], "Not measured, since they left, delivered nothing of use or sent no sums: {}."),
        (apart, "Last, with their held-out rows left out, since their labels seem unrelated to the model: {}."),
    ]
    lines = [text.format(listed(names)) for names, text in claims if names]
    return [*lines, *_alike_lines(values.clients), "A value is advice. It changes nobody's pay."]


def _alike_lines(clients: Sequence[Worth]) -> list[str]:
    pairs = [f"{one.label} and {other.label}" for one, other in pairwise(clients) if other.client in one.alike]
    more = f"; and {counted(len(pairs) - 10, 'more pair')}" if len(pairs) > 10 else ""
    return [f"These neighbours in the ranking cannot be told apart: {'; '.join(pairs[:10])}{more}."] if pairs else []


def values_sheet(values: Values) -> Sheet:
    labels, clients = {one.client: one.label for one in values.clients}, values.clients
    note = f"A value is the rise in loss without the client, on {values.examples:,} held-out rows. "
    note += _METHODS[values.method] + f" It is the mean of {values.repeats} such trainings." * (values.repeats > 1)
    note += " Brackets hold 95% intervals, for the luck of those rows "
    note += "and trainings." if values.repeats > 1 else "alone."
    if len(clients) > _MOST_LISTED:
        clients = clients[: _MOST_LISTED // 2] + clients[-_MOST_LISTED // 2 :]
        note += f" Showing the first and the last {_MOST_LISTED // 2}; `entire value --json` has all."
    rows = [
        [
            one.label,
            ADVICE[one.advice],
            listed([labels[other] for other in one.alike], _MOST_ALIKE) or "–",
            f"{one.examples:,}",
            value_text(one),
            percent(one.value / values.loss if one.value is not None and values.loss else None),
            money(one.earned),
        ]
        for one in clients
    ]
    earned = f"earned ({values.currency})" if values.currency else "earned"
    columns = ["client", "advice", "cannot be told from", "examples", "value", "of the loss", earned]
    title = "What each client adds" + (f", after period {values.period}" if values.period > 1 else "")
    return Sheet(title, columns, rows, note, text_columns=3)


def value_chart(values: Values) -> Chart:
    known = [one for one in values.clients if one.value is not None]
    known = [known[place] for place in spread(len(known), _MOST_DRAWN)]
    pay, estimates = np.array([float(one.earned) for one in known]), list(map(_estimate, known))
    factor, y_label = (100 / values.loss, "value (% of the loss)") if values.loss and values.loss > 0 else (1, "value")
    whiskers = tuple(factor * np.array(ends_of(estimates))) if 0 < len(known) <= _MOST_WHISKERS else None
    points = Series(
        "clients" + ", with 95% intervals" * bool(whiskers),
        pay,
        [factor * one.value for one in estimates],
        "points",
        names=[one.label for one in known],
        y_range=whiskers,
    )
    nothing = Series("adds nothing", [0.0, pay.max(initial=0)], [0.0, 0.0], "guide")
    x_label = f"earned ({values.currency})" if values.currency else "earned"
    return Chart(VALUE_CHART, "Value against pay", x_label, y_label, [points, nothing])


def values_part(books: Books) -> Part | None:
    if not has_values(books):
        return None
    values = values_of(books)
    return Part("What each client adds", value_lines(values), [value_chart(values)], [values_sheet(values)])
