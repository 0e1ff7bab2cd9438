"""Runs grouped by their settings: means with 95% intervals, and differences paired by seed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from entire.core.text import Sheet, number
from entire.reporting.charts import Chart, Series

SCORES = ("accuracy", "rmse", "concordance", "loss")  # A study compares the first that its runs have.
_MOST_CURVES = 12


@dataclass(frozen=True)
class Trial:
    """One run of a study. `curve` has a row (round, spent, score) for each evaluation."""

    labels: dict[str, str]
    seed: int
    values: dict[str, float | None] = field(default_factory=dict)
    audit_passed: bool | None = None
    stop_reason: str | None = None
    curve: list[list[float]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    metrics: list[str] = field(default_factory=list)  # Those of `values` that score the model.


@dataclass(frozen=True)
class Interval:
    """A mean, and half the width of its 95% Student interval, which one value does not have."""

    mean: float
    half_width: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Interval | None":
        if len(values) < 2:
            return cls(values[0], None) if values else None
        from scipy.special import stdtrit

        spread = statistics.stdev(values) / math.sqrt(len(values))
        return cls(statistics.fmean(values), float(stdtrit(len(values) - 1, 0.975) * spread))


@dataclass(frozen=True)
class Group:
    """The runs that share their settings. `difference` is the score less the baseline's, seed by seed."""

    settings: dict[str, str]
    runs: int
    failed: int
    stopped_early: int
    audit_passed: bool | None
    means: dict[str, Interval | None]
    difference: Interval | None


def score_of(trials: Sequence[Trial]) -> str:
    return next((name for name in SCORES if any(name in t.values for t in trials)), "variance_factor")


def _by_settings(trials: Sequence[Trial]) -> dict[tuple[str, ...], list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[tuple(trial.labels.values())].append(trial)
    return groups


def summarise(trials: Sequence[Trial]) -> list[Group]:
    """A group's baseline has the first value of the last axis, and the same values of the others."""
    score, by_settings = score_of(trials), _by_settings(trials)
    names = list(dict.fromkeys(name for trial in trials for name in trial.values))
    baselines: dict[tuple[str, ...], list[Trial]] = {}
    groups = []
    for labels, own in by_settings.items():
        baseline = baselines.setdefault(labels[:-1], own)
        scores, theirs = _by_seed(own, score), _by_seed(baseline, score)
        differences = [scores[seed] - theirs[seed] for seed in scores if seed in theirs and baseline is not own]
        done = [trial for trial in own if trial.error is None]
        groups.append(
            Group(
                settings=own[0].labels,
                runs=len(done),
                failed=len(own) - len(done),
                stopped_early=sum(trial.stop_reason not in (None, "completed") for trial in done),
                audit_passed=all(trial.audit_passed for trial in done) if done else None,
                means={name: Interval.of(list(_by_seed(own, name).values())) for name in names},
                difference=Interval.of(differences),
            )
        )
    return groups


def _by_seed(trials: Sequence[Trial], name: str) -> dict[int, float]:
    return {trial.seed: value for trial in trials if (value := trial.values.get(name)) is not None}


def interval_text(interval: Interval | None, score: str = "", *, signed: bool = False) -> str:
    if interval is None:
        return "–"
    parts = [part for part in (interval.mean, interval.half_width) if part is not None]
    texts = [f"{100 * part:.1f}" for part in parts] if score == "accuracy" else list(map(number, parts))
    return ("+" if signed and interval.mean >= 0 else "") + " ± ".join(texts)


def comparison_sheet(trials: Sequence[Trial], title: str = "Comparison") -> Sheet:
    score, groups, axes = score_of(trials), summarise(trials), list(trials[0].labels)
    trained = any("spent" in trial.values for trial in trials)
    rows = []
    for group in groups:
        means = {name: interval.mean for name, interval in group.means.items() if interval}
        variance = number(means.get("variance_factor") or (math.inf if group.runs else None))
        audit = {True: "passed", False: "FAILED", None: "–"}[group.audit_passed]
        troubles = {"failed": group.failed, "stopped early": group.stopped_early}
        runs = ", ".join([str(group.runs), *(f"{count} {what}" for what, count in troubles.items() if count)])
        if trained:
            scores = [
                interval_text(group.means.get(score), score),
                interval_text(group.difference, score, signed=True),
            ]
            cells = [*scores, number(means.get("spent")), variance, audit, runs]
        else:
            cells = [
                variance,
                number(means.get("expected_spend")),
                number(means.get("expected_cohort")),
                audit,
            ]
        rows.append([*group.settings.values(), *cells])
    names = [name.rpartition(".")[2] for name in axes]
    if not trained:
        return Sheet(title, [*names, "variance factor", "expected spend", "cohort", "audit"], rows, "", len(axes))
    note = "Means over seeds, with 95% intervals. V is the variance factor."
    if axes:
        note += f" The difference is paired by seed, against {axes[-1]} = {trials[0].labels[axes[-1]]}."
    columns = [
        *names,
        "accuracy %" if score == "accuracy" else score,
        "difference",
        "spent",
        "V",
        "audit",
        "runs",
    ]
    return Sheet(title, columns, rows, note, len(axes))


def failure_lines(trials: Sequence[Trial]) -> list[str]:
    failed = defaultdict(list)
    for trial in trials:
        if trial.error:
            failed[", ".join(trial.labels.values()), trial.error].append(str(trial.seed))
    return [f"Failed ({labels}; seed {', '.join(seeds)}): {error}" for (labels, error), seeds in failed.items()]


def tidy_rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """One for each run, all with the same columns."""
    rows = [
        trial.labels
        | {"seed": trial.seed}
        | {name: value for name, value in trial.values.items() if name not in trial.labels}
        | {"audit_passed": trial.audit_passed, "stop_reason": trial.stop_reason, "error": trial.error}
        for trial in trials
    ]
    columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    return [columns | row for row in rows]


def curve_charts(trials: Sequence[Trial], name: str, title: str) -> list[Chart]:
    """The score against rounds and against money: the mean over seeds, in a band from the lowest to the highest."""
    score = score_of(trials)
    y_label, factor = ("test accuracy (%)", 100) if score == "accuracy" else (f"test {score}", 1)
    by_round, by_money = [], []
    for labels, own in list(_by_settings([trial for trial in trials if trial.curve]).items())[:_MOST_CURVES]:
        length = min(len(trial.curve) for trial in own)
        rounds, spent, scores = np.array([trial.curve[:length] for trial in own]).T * [
            [[1]],
            [[1]],
            [[factor]],
        ]
        band, label = (scores.min(axis=1), scores.max(axis=1)), ", ".join(labels)
        by_round.append(Series(label, rounds.mean(axis=1), scores.mean(axis=1), band=band))
        by_money.append(Series(label, spent.mean(axis=1), scores.mean(axis=1), band=band))
    if not by_round:
        return []
    paid = any(trial.curve[-1][1] > 0 for trial in trials if trial.curve)
    return [
        Chart(f"{name}-by-rounds", f"{title}, against rounds", "round", y_label, by_round),
        Chart(f"{name}-by-money", f"{title}, against money", "spent", y_label, by_money, log_x=paid),
    ]


def curve_groups(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    """Trials that share every axis but the last, labelled by that axis alone."""
    panels = defaultdict(list)
    for trial in trials:
        labels = list(trial.labels.items())
        alone = Trial(dict(labels[-1:]), trial.seed, trial.values, curve=trial.curve)
        panels[", ".join(label for _, label in labels[:-1])].append(alone)
    return panels
