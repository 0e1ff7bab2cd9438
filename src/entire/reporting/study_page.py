"""The report of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from entire.contracts.choice import TOLERANCE
from entire.core.files import write_whole
from entire.core.text import counted, csv_bytes, number
from entire.ledger.folder import RESULTS
from entire.reporting.charts import Chart
from entire.reporting.comparisons import (
    Group,
    Trial,
    curve_charts,
    curve_groups,
    failure_lines,
    interval_text,
    score_of,
    summarise,
    tidy_rows,
)
from entire.reporting.page import Card, Part, write_page
from entire.reporting.settings import settings_sheet

_MOST_PANELS = 12
BAND_NOTE = "A line is the mean over seeds, and its band runs from the lowest seed to the highest."


def learning_charts(trials: Sequence[Trial], name: str) -> list[Chart]:
    panels = list(curve_groups(trials).items())[:_MOST_PANELS]
    return [
        chart
        for place, (label, own) in enumerate(panels, 1)
        for chart in curve_charts(own, f"{name}-{place}", label or f"Test {score_of(trials)}")
    ]


def write_study(
    folder: Path, title: str, trials: Sequence[Trial], parts: Sequence[Part], settings: Mapping[str, Any]
) -> None:
    versions = next((trial.versions for trial in trials if trial.versions), {})
    sheets = [
        settings_sheet("Settings", settings),
        *([settings_sheet("Versions", versions)] if versions else []),
    ]
    failures = [Part("Failures", failure_lines(trials))] if failure_lines(trials) else []
    if rows := tidy_rows(trials):
        write_whole(folder / RESULTS, csv_bytes(rows, list(rows[0])))
    write_page(folder, title, _cards(trials), [*parts, *failures, Part("Settings", sheets=sheets)])


def _fits_its_budget(group: Group) -> bool:
    spend, budget = group.means["expected_spend"], group.means["budget"]
    return bool(spend and budget and spend.mean <= budget.mean * (1 + TOLERANCE))


def _cards(trials: Sequence[Trial]) -> list[Card]:
    score, groups = score_of(trials), summarise(trials)
    scored = [(interval, group) for group in groups if (interval := group.means.get(score))]
    if not scored:
        return []
    affordable = [(interval, group) for interval, group in scored if _fits_its_budget(group)] or scored
    interval, best = (max if score in ("accuracy", "concordance") else min)(affordable, key=lambda pair: pair[0].mean)
    spend, budget = best.means.get("spent") or best.means["expected_spend"], best.means["budget"]
    failing = sum(group.audit_passed is False for group in groups)
    return [
        Card(
            f"Best {score.replace('_', ' ')}" + (" (%)" if score == "accuracy" else ""),
            interval_text(interval, score),
            ", ".join(best.settings.values()),
        ),
        Card(
            "It spent",
            number(spend.mean if spend else None),
            f"of a budget of {number(budget.mean if budget else None)}",
        ),
        Card(
            "Audit",
            f"{failing} failed" if failing else "All passed",
            f"of {counted(len(groups), 'menu')}",
            bad=failing > 0,
        ),
    ]
