"""What the screen catches, and what it costs honest clients. Finished runs are kept, so it can be stopped and started.

python benchmarks/screening.py --data FOLDER --heart FOLDER [--only PART ...] [--seeds 0 1 2]
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_diabetes

from entire.reporting.charts import Chart, Series, render
from measure import data_settings, header, parser, row
from screening_runs import UNLIKE, Run, figures
from tables import heart

PLAIN = ("noise", "zero", "replay", "echo", "scale", "copy")
SUBTLE = ("flip", "lazy", "random-labels")
FAKED_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
CHECKED = {"screening.spot_checks": 2}


class Bench:
    """The parts of the benchmark. Each prints a table, from the runs that are done or that it may do."""

    def __init__(self, given):
        self.given = given
        self.reference = Run(data_settings("fashion-mnist", given.data) | {"data.reference": 500})

    def runs(self, run, *, paired=None):
        """By seed. With `paired`, only the seeds that those have too."""
        given = self.given
        compute = run.rule in given.rules
        found = {seed: figures(run.changed({"seed": seed}), given.out, compute=compute) for seed in given.seeds}
        return {seed: one for seed, one in found.items() if one and (paired is None or seed in paired)}

    def cheating(self, kind, **changes):
        return self.reference.changed({"population.cheats": {kind: 0.2}}, **changes)

    def honest(self):
        reference, given = self.reference, self.given
        cnn = {"data.partition": "iid", "model.name": "cnn", "training.rounds": 30, "training.evaluate_every": 30}
        cases = {
            "sorted": reference,
            "sorted, no reference": reference.changed(rule="no reference"),
            "IID": reference.changed({"data.partition": "iid"}),
            "30 examples a client": reference.changed(examples=30),
            "availability 0.5": reference.changed({"population.availability": 0.5}),
            "budget 30": reference.changed({"contracts.budget": 30}),
            "digits": Run({"data.reference": 500}),
            "CIFAR-10, CNN, 30 rounds": Run(data_settings("cifar-10", given.data) | cnn | {"data.reference": 500}),
        }
        if given.heart:
            hospitals = {"data.label": "X14", "data.client": "hospital", "data.fill_missing": True}
            cases["heart, 4 hospitals"] = self._table("heart", heart(given.heart), hospitals | {"contracts.budget": 10})
        patients = {"data.label": "target", "data.task": "regression", "market.clients": 8, "contracts.budget": 20}
        cases["diabetes, regression"] = self._table("diabetes", load_diabetes(as_frame=True).frame, patients)
        self._honest(cases)

    def everyone(self):
        """On its own, since it takes as long as ten other runs."""
        self._honest({"budget 1,000": self.reference.changed({"contracts.budget": 1000})})

    def _table(self, name, frame, settings):
        file = self.given.out.resolve() / f"{name}.csv"
        frame.to_csv(file, index=False)
        return Run({"data.file": str(file), "data.reference": 150} | settings)

    def _honest(self, cases):
        counts = ("seeds", "updates", "failed", "flagged", "abstained", "suspended", "held")
        header("all honest", *counts, "screened", "not", "widest gap", "weight left out")
        for name, run in cases.items():
            off = self.runs(run.changed(rule="off"))
            if on := self.runs(run, paired=off):
                clients, gaps = pooled(on), [score(on[seed]) - score(off[seed]) for seed in on]
                failed, abstained = clients.failed.sum(), clients.abstained.sum() / clients.delivered.sum()
                found = (failed, clients.flagged.sum(), f"{abstained:.0%}", clients.suspended.sum())
                totals = (f"{clients.delivered.sum():,}", *found)
                scores = (mean_score(on), mean_score({seed: off[seed] for seed in on}), f"{max(gaps, key=abs):+.2f}")
                row(name, len(on), *totals, f"{clients.held.sum():g}", *scores, f"{left_out(clients):.2%}")

    def unlike(self):
        turned = dict.fromkeys(range(5, 100, 10), "turned")
        mixed = dict(zip(range(2, 100, 3), 3 * [*UNLIKE], strict=False))
        cases = {
            "a tenth turned": self.reference.changed(unlike=turned),
            "three of each": self.reference.changed(unlike=mixed),
            "three of each, IID": self.reference.changed({"data.partition": "iid"}, unlike=mixed),
        }
        shares = ("updates failed", "flagged", "left out")
        header("honest clients", "rule", "images", "seeds", "suspended", "held", *shares, "accuracy", "unscreened")
        for name, run in cases.items():
            off = self.runs(run.changed(rule="off"))
            for rule in ("screen", "no reference"):
                if not (on := self.runs(run.changed(rule=rule))):
                    continue
                scores = (mean_score(on), mean_score(off) if off.keys() == on.keys() else "")
                for kind, own in pooled(on).groupby("kind"):
                    totals = (f"{own.suspended.sum()} of {len(own)}", f"{own.held.sum():g}")
                    counts = (own.failed.sum(), own.flagged.sum(), own.left_out.sum())
                    parts = (f"{count / own.delivered.sum():.1%}" for count in counts)
                    row(name, rule, kind, len(on), *totals, *parts, *scores)

    def cheats(self):
        header("20% send", "rule", "seeds", "accuracy", "cheats keep", "worst seed", "suspended", "honest lose")
        for kind in (None, *PLAIN):
            for rule in ("screen", "no reference", "off", "FLTrust", "RFFL"):
                run = self.cheating(kind, rule=rule) if kind else self.reference.changed(rule=rule)
                if runs := self.runs(run):
                    clients = pooled(runs)
                    cheats, honest = clients[clients.kind == kind], clients[clients.kind == "honest"]
                    worst = max(kept(own, rule) for _, own in cheats.groupby("seed")) if kind else 0
                    caught = (f"{kept(cheats, rule):.1%}", f"{worst:.1%}", cheats.suspended.sum()) if kind else "   "
                    lost = 1 - paid(honest, rule) / (honest.price * honest.delivered).sum()
                    row(kind or "honest work", rule, len(runs), mean_score(runs), *caught, f"{abs(lost):.1%}")

    def checked(self):
        """The spot checks come at the close, so the same runs show what the screen does alone."""
        by_screen, by_checks = (
            ("accuracy", "updates flagged", "suspended by the screen"),
            ("keep", "utility", "honestly"),
        )
        header("20% send", "seeds", *by_screen, *by_checks, "honest suspended")
        for kind in SUBTLE:
            if runs := self.runs(self.cheating(kind).changed(CHECKED)):
                clients = pooled(runs)
                cheats, wrongly = clients[clients.kind == kind], clients[clients.kind == "honest"].suspended.sum()
                flagged, suspended = cheats.flagged.sum() / cheats.delivered.sum(), cheats.screen_suspends.mean()
                shares = (f"{share:.0%}" for share in (flagged, suspended, kept(cheats, "screen")))
                utilities = (f"{utility:.3f}" for utility in self._utilities(runs, kind))
                row(kind, len(runs), mean_score(runs), *shares, *utilities, wrongly)

    def faking(self):
        kinds, utilities = ("lazy", "noise"), {}
        header("faked share", "seeds", *kinds, "the same clients, honest")
        for share in FAKED_SHARES:
            settings = {"population.cheats": dict.fromkeys(kinds, 0.2), "population.faked_share": share}
            if runs := self.runs(self.reference.changed(settings | CHECKED)):
                found = [self._utilities(runs, kind) for kind in kinds]
                utilities[share] = [cheating / honestly for cheating, honestly in found]
                honest = ", ".join(f"{honestly:.3f}" for _, honestly in found)
                row(f"{share:.0%}", len(runs), *(f"{cheating:.3f}" for cheating, _ in found), honest)
        if utilities:
            shares = 100 * np.array([0, *utilities])
            columns = np.array([[1] * len(kinds), *utilities.values()]).T
            series = [Series(kind, shares, column, "marked") for kind, column in zip(kinds, columns, strict=True)]
            series.append(Series("honest work", shares, np.ones(len(shares)), "guide"))
            labels = ("Faking, with two spot checks", "rounds faked, %", "utility ÷ that of honest work")
            (self.given.out / "faking.png").write_bytes(render(Chart("faking", *labels, series), "png"))

    def _utilities(self, runs, kind):
        """The cheats' mean utility, and that of the same clients in the run where all are honest."""
        clients, honestly = pooled(runs), pooled(self.runs(self.reference, paired=runs))
        cheats = clients.kind == kind
        return utility(clients[cheats]), utility(honestly[cheats])


def pooled(runs):
    return pd.concat([one.clients.assign(seed=seed) for seed, one in runs.items()], ignore_index=True)


def score(run):
    return 100 * run.metrics.get("accuracy", run.metrics.get("r2"))


def mean_score(runs):
    return f"{np.mean([score(one) for one in runs.values()]):.2f}"


def paid(clients, rule):
    """Held pay does not count. The peers hold nothing: they leave a failed update unpaid."""
    by_peer = rule in ("FLTrust", "RFFL")
    return (clients.price * (clients.delivered - clients.failed)).sum() if by_peer else clients.earned.sum()


def kept(cheats, rule):
    return paid(cheats, rule) / cheats.reward.sum()


def left_out(clients):
    """The share of the unbiased step's weights, ω / q, that stayed out of the model."""
    weights = clients.examples / clients.level
    return (weights * (clients.failed + clients.left_out)).sum() / (weights * clients.delivered).sum()


def utility(clients):
    """Pay, less the cost of the work that was really done. What is held counts as forfeited."""
    effort = (
        clients.kind.map({"flip": 1, "random-labels": 1}).fillna(0) + (clients.kind == "lazy") * 30 / clients.examples
    )
    rounds_of_work = clients.delivered - clients.faked * (1 - effort)
    return (clients.earned - clients.round_cost * rounds_of_work).mean()


def main():
    parts = ("honest", "everyone", "unlike", "cheats", "checked", "faking")
    rules = ("screen", "no reference", "off", "FLTrust", "RFFL")
    arguments = parser(__doc__)
    arguments.add_argument("--heart", type=Path, help="holds the four UCI heart disease files, with a header row")
    arguments.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments.add_argument("--rules", nargs="*", choices=rules, default=rules, help="start no run under other rules")
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--out", type=Path, default=Path("runs/screening"))
    given = arguments.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for part in given.only:
        getattr(Bench(given), part)()


if __name__ == "__main__":
    main()
