"""The experiments behind the docs' accuracy figures. Finished runs are kept, so it can be stopped and started."""

from pathlib import Path

import numpy as np

from entire.config.loading import build_config
from entire.reporting.charts import Chart, Series, render
from entire.reporting.comparisons import comparison_sheet, failure_lines, summarise
from entire.server.budget_plan import make_plan, planned_offer
from entire.studies.grid import axis, make_grid
from entire.studies.running import Runner
from measure import data_settings, header, parser, row

RECIPES = axis("training.recipe", ["paper", "tuned"])
SAVINGS_BUDGETS = (1.0, 1.5, 2.0, 3.0, 5.0)  # In % of the full price.
BY_LABEL = {"population.types": "by-label"}


def accuracy(data):
    fashion, mnist = data_settings("fashion-mnist", data), data_settings("mnist", data)
    # The sorted partition gives ten clients in a row the same label.
    falling = [1 - 0.7 * (client // 10) / 9 for client in range(100)]
    unequal = {"market.clients": 12, "contracts.budget": 12, "data.partition": "dirichlet"}
    cases = {
        "Fashion-MNIST, budget 100": fashion,
        "Fashion-MNIST, budget 30": fashion | {"contracts.budget": 30},
        "Fashion-MNIST, budget 100, `by-label`": fashion | BY_LABEL,
        "Fashion-MNIST, budget 200, dropouts": fashion | {"contracts.budget": 200, "population.availability": falling},
        "MNIST, budget 100": mnist,
        "digits, budget 100": {},
        "Fashion-MNIST, 12 unequal clients, budget 12": fashion | unequal,
        "Fashion-MNIST, `pooled`, budget 30": fashion | {"contracts.mechanism": "pooled", "contracts.budget": 30},
    }
    yield {"case": cases, "recipe": RECIPES}, 5
    cifar = data_settings("cifar-10", data) | {
        "data.partition": "iid",
        "model.name": "cnn",
        "training.rounds": 30,
    }
    yield (
        {
            "case": {"CIFAR-10, IID, CNN, 30 rounds": cifar | {"training.evaluate_every": 30}},
            "recipe": RECIPES,
        },
        1,
    )
    everyone = {"contracts.mechanism": "full"}
    yield {"case": {"Fashion-MNIST, `full`": fashion | everyone, "MNIST, `full`": mnist | everyone}}, 5


def small(data):
    """A round costs what it does in the reference experiment. The recipe chooses `whitened`."""
    per_round = {"market.costs": [cost / 200 for cost in range(1, 11)], "market.costs_per": "round"}
    cases = {}
    for budget in (10, 3):
        settings = data_settings("fashion-mnist", data) | per_round | {"contracts.budget": budget}
        config = build_config({}, Path.cwd(), settings)
        rounds = make_plan(config, planned_offer(config), None, None).recommended_rounds
        cases[f"budget {budget}, {rounds} rounds"] = settings | {"training.rounds": rounds}
    yield {"case": cases, "optimiser": {"muon": {"training.server_optimiser": "muon"}, "the recipe's": {}}}, 5


def markets(data):
    fashion = data_settings("fashion-mnist", data)
    skewed = {"market.costs": [1, 50], "market.shares": [0.9, 0.1]}
    cases = {"unrelated": fashion, "by label": fashion | BY_LABEL, "skewed": fashion | skewed}
    mechanisms = axis("contracts.mechanism", ["optimal", "paper", "pooled", "uniform", "stackelberg"])
    yield {"market": cases, "recipe": RECIPES, "mechanism": mechanisms}, 3


def savings(data, costs):
    """The menu and one pooled contract at small budgets, with one server optimiser."""
    known = np.loadtxt(costs, delimiter=",", skiprows=1, usecols=-1, quotechar='"')
    true = np.quantile(known, (np.arange(100) + 0.5) / 100, method="nearest")
    shared = data_settings("fashion-mnist", data) | {"market.costs": true.tolist(), "training.evaluate_every": 200}
    shared |= {"training.server_optimiser": "muon"}
    budgets = {
        f"{percent:g}%": shared | {"contracts.budget": percent * float(true.max())} for percent in SAVINGS_BUDGETS
    }
    yield {"budget": budgets, "mechanism": axis("contracts.mechanism", ["pooled", "optimal"])}, 5


def privacy(data):
    fashion = data_settings("fashion-mnist", data) | {"market.clients": 3000, "training.evaluate_every": 200}
    # Without privacy the learner stays the same, so that the clip and the noise make the whole difference.
    stateless = {"training.aggregator": "unbiased", "training.schedule": "independent"}
    stateless |= {"training.server_optimiser": "muon"}
    epsilons = axis("privacy.epsilon", [1, 3, 8]) | {"none": stateless}
    for budget in (300, 1500):
        pooled_level = budget / 30_000
        menus = {
            "optimal": {},
            "optimal with a floor": {"contracts.min_participation": 0.9 * pooled_level},
            "pooled": {"contracts.mechanism": "pooled"},
        }
        yield (
            {"budget": {str(budget): fashion | {"contracts.budget": budget}}, "ε": epsilons, "menu": menus},
            3,
        )


def savings_chart(trials):
    """The README's figure."""
    series = []
    for mechanism, label in (("optimal", "a menu"), ("pooled", "one contract for all")):
        own = [group.means["accuracy"] for group in summarise(trials) if group.settings["mechanism"] == mechanism]
        mean, half = 100 * np.array([(one.mean, one.half_width) for one in own]).T
        series.append(Series(label, SAVINGS_BUDGETS, mean, "marked", band=(mean - half, mean + half)))
    return Chart(
        "savings", "The same learner, on phones' costs", "budget (% of the full price)", "test accuracy (%)", series
    )


def main():
    experiments = {experiment.__name__: experiment for experiment in (accuracy, small, markets, savings, privacy)}
    arguments = parser(__doc__)
    arguments.add_argument("experiment", choices=experiments)
    arguments.add_argument("--out", type=Path, default=Path("runs/experiments"))
    arguments.add_argument("--costs", type=Path, help="for savings: a CSV whose last column has true costs")
    options, arguments = arguments, arguments.parse_args()
    if (arguments.experiment == "savings") != bool(arguments.costs):
        options.error("--costs goes with savings")
    for axes, seeds in experiments[arguments.experiment](arguments.data, *filter(None, [arguments.costs])):
        trials = Runner(arguments.out, progress=True).run(make_grid(build_config({}, Path.cwd()), axes, seeds))
        sheet = comparison_sheet(trials)
        header(*sheet.columns)
        for cells in sheet.rows:
            row(*cells)
        print("", sheet.note, *failure_lines(trials), sep="\n")
        if arguments.experiment == "savings":
            (arguments.out / "savings.png").write_bytes(render(savings_chart(trials), "png"))


if __name__ == "__main__":
    main()
