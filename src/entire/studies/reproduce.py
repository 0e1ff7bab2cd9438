"""Section 5 of Lu et al. (2025). The copy we worked from lacks its numbers, so the settings are ours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from entire.config.loading import build_config, changed
from entire.config.schema import Config
from entire.contracts.market import market_of
from entire.contracts.mechanisms import design
from entire.core.errors import InputError, suggestion
from entire.core.text import Sheet, number
from entire.reporting.comparisons import Trial, comparison_sheet
from entire.reporting.menu_charts import menu_charts, utility_chart
from entire.reporting.menus import menu_sheet
from entire.reporting.page import Part
from entire.reporting.study_page import BAND_NOTE, learning_charts, write_study
from entire.studies.grid import Axes, axis, make_grid
from entire.studies.running import Runner

PARTS = ("figure2", "table1", "figure3", "figure4a", "figure4b")
_PAPER = {
    "contracts.mechanism": "paper",
    "contracts.budget_rule": "expected",
    "training.recipe": "paper",
    "training.evaluate_every": 2,
}
_MECHANISMS = ("paper", "uniform", "stackelberg", "full")
_BUDGETS = (1000, 300, 100, 30)  # Full participation, the frozen menu, and two scarce budgets.
_TABLE_BUDGETS = (50, 100, 200, 300, 500, 800, 1000, 1500)
_TABLE_SENSITIVITIES = (0.5, 1, 2)
_QUICK_ROUNDS = {"mlp": 100, "cnn": 20}
_QUICK_CNN_RATE = 0.3  # At the usual rate, the CNN learns nothing from so few steps.


@dataclass(frozen=True)
class Reproduction:
    """The paper's experiments, at one size. `data` has a folder for each data set that is not to be downloaded."""

    runner: Runner
    seeds: int
    cifar_rounds: int
    quick: bool
    data: Path | None

    def run(self, wanted: Sequence[str]) -> tuple[list[Part], list[Trial]]:
        for name in wanted:
            if name not in (*PARTS, "figure4"):
                raise InputError(f"--part {name!r} is unknown. {suggestion(name, PARTS)}")
        if self.data is not None and not self.data.is_dir():
            raise InputError(f"--data is {str(self.data)!r}, which is no folder. Check the name.")
        names = [name for name in PARTS if not wanted or name.startswith(tuple(wanted))]
        config = build_config({}, Path.cwd(), _PAPER)
        experiments = {name: self._experiment(name) for name in names if name in PARTS[2:]}
        grids = {name: make_grid(config, axes, seeds) for name, (_, axes, seeds) in experiments.items()}
        # One pool for all parts, the slowest first, keeps every core busy to the end.
        order = [(name, cell) for name in reversed(grids) for cell in grids[name]]
        done = list(zip(order, self.runner.run([cell for _, cell in order]), strict=True))

        parts, trials = [], []
        for name in names:
            if name not in experiments:
                parts.append(_figure2(config) if name == "figure2" else _table1(config))
                continue
            own, title = [trial for (part, _), trial in done if part == name], experiments[name][0]
            parts.append(Part(title, [BAND_NOTE], learning_charts(own, name), [comparison_sheet(own, title)]))
            trials += [replace(trial, labels={"part": name} | trial.labels) for trial in own]
        heading = "ENTIRE reproduced" + (", in brief, on the embedded digits" if self.quick else "")
        write_study(
            self.runner.out,
            heading,
            trials,
            parts,
            config.model_dump(mode="json", exclude={"federation", "data"}),
        )
        return parts, trials

    def _experiment(self, name: str) -> tuple[str, Axes, int]:
        budgets = axis("contracts.budget", _BUDGETS)
        if name == "figure3":
            axes = {
                "data": self._data("mnist", "fashion-mnist"),
                "mechanism": axis("contracts.mechanism", _MECHANISMS),
            }
            return "Figure 3: mechanisms on data sorted by label", axes, self.seeds
        if name == "figure4a":
            return (
                "Figure 4a: budgets on data sorted by label",
                {"data": self._data("fashion-mnist"), "budget": budgets},
                self.seeds,
            )
        rounds = _QUICK_ROUNDS["cnn"] if self.quick else self.cifar_rounds
        cnn = {"model.name": "cnn", "data.partition": "iid", "training.rounds": rounds}
        if self.quick:
            cnn["training.learning_rate"] = _QUICK_CNN_RATE
        data = {label: changes | cnn for label, changes in self._data("cifar-10").items()}
        return (
            f"Figure 4b: budgets on IID data, with the CNN ({rounds} rounds, one seed)",
            {"data": data, "budget": budgets},
            1,
        )

    def _data(self, *names: str) -> dict[str, dict[str, Any]]:
        if self.quick:
            return {"digits": {"training.rounds": _QUICK_ROUNDS["mlp"]}}
        return {name: {"data.name": name, "data.path": self._folder(name)} for name in names}

    def _folder(self, name: str) -> str | None:
        places = [self.data / folder for folder in (name, f"{name}-batches-bin")] if self.data else []
        return next((str(place) for place in places if place.is_dir()), None)


def _figure2(config: Config) -> Part:
    menus = {name: design(market_of(config), config.contracts.budget, name) for name in ("paper", "complete")}
    return Part(
        "Figure 2: the contracts",
        charts=[*menu_charts(menus, "figure2"), utility_chart(menus["paper"], "figure2-utility")],
        sheets=[menu_sheet(menu, config.training.rounds, {}) for menu in menus.values()],
    )


def _table1(config: Config) -> Part:
    cases = [(alpha, 100) for alpha in _TABLE_SENSITIVITIES if alpha != 1] + [(1, budget) for budget in _TABLE_BUDGETS]
    rows = []
    for sensitivity, budget in cases:
        menu = design(market_of(changed(config, {"market.sensitivity": sensitivity})), budget, "paper")
        regime = "full" if menu.participation.min() == 1 else "frozen" if menu.participation.max() == 1 else "scarce"
        shown = [
            sensitivity,
            budget,
            menu.expected_spend,
            *menu.participation[[0, 4, 9]],
            *menu.reward[[0, 4, 9]],
        ]
        rows.append([regime, *map(number, shown)])
    title = "Table 1: sensitivity and budget"
    columns = ["regime", "α", "budget", "spend", "q1", "q5", "q10", "r1", "r5", "r10"]
    note = "Levels q and rewards r of the paper's menu for the types with cost 1, 5 and 10."
    return Part(title, sheets=[Sheet(title, columns, rows, note, text_columns=1)])
