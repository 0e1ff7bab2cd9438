"""What re-pricing saves, what periods cost in accuracy, and how a year's books grow."""

import json
import multiprocessing
import os
import shutil
import tempfile
import warnings
from fractions import Fraction
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import brentq

import entire
from measure import ENTIRE, data_settings, flags, header, parser, row, timed

CLIENTS, GRID = 100, 16


def repricing(arguments):
    """Money for the variance factor that the signed terms have, over that of a server that knows the distribution."""
    import torch

    known = np.loadtxt(arguments.costs, delimiter=",", skiprows=1, usecols=-1, quotechar='"')
    guess = entire.Market(np.geomspace(known.min() / 2, 2 * known.max(), GRID), CLIENTS)
    informed, budget = entire.Market(known, CLIENTS), 0.02 * CLIENTS * known.mean()
    examples = torch.utils.data.TensorDataset(torch.eye(2), torch.arange(2))
    datasets, ratios = dict.fromkeys(map(str, range(CLIENTS)), examples), []

    def informed_money(costs, variance):
        def signed(money):
            menu = entire.design(informed, money)
            picks = np.searchsorted(menu.market.costs, costs)
            return np.mean(1 / menu.participation[picks]), menu.reward[picks].sum()

        return signed(brentq(lambda money: signed(money)[0] - variance, budget / 1000, 10 * budget))[1]

    for draw in range(arguments.draws):
        costs, found = np.random.default_rng(draw).choice(known, CLIENTS), []
        with tempfile.TemporaryDirectory() as out, patch("entire.runs.outputs.write_run_files"):
            for later in ({}, {"period": 2, "top_up": budget}):
                accounts = entire.train(
                    torch.nn.Linear(2, 2),
                    datasets,
                    entire.design(guess, budget),
                    costs=dict(zip(datasets, costs, strict=True)),
                    out=out,
                    **{"reprice": True, "rounds": 50, "workers": 1, "on_round": lambda _: True} | later,
                ).statement.clients
                variance = np.mean([1 / account.participation for account in accounts])
                found.append(sum(account.reward for account in accounts) / informed_money(costs, variance))
        ratios.append([CLIENTS * known.max() / variance / informed_money(costs, variance), *found])
    header("one price, at the highest cost", "the wide guess", "re-priced once")
    halves = 1.96 * np.std(ratios, axis=0, ddof=1) / np.sqrt(len(ratios))
    row(*(f"{mean:.2f} ± {half:.2f}" for mean, half in zip(np.mean(ratios, axis=0), halves, strict=True)))


def accuracy(arguments):
    """A round costs a client the same in every row."""
    half = {"training.rounds": 100, "contracts.budget": 50}
    programmes = {
        "one run of 200 rounds at 100": ({}, None),
        "two periods of 100 rounds at 50": (half, {}),
        "the same, where two classes' clients join in the second": (
            half | {"population.absent": [f"client-{number}" for number in range(80, 100)]},
            {"population.absent": []},
        ),
    }
    shared = data_settings("fashion-mnist", arguments.data)
    shared |= {"market.costs": [cost / 200 for cost in range(1, 11)], "market.costs_per": "round"}
    header("programme", "accuracy", "each seed", "recall of those two classes, by period")
    for name, (first, second) in programmes.items():
        runs = []
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as out:
                commands = [["run", "--out", out, *flags(shared | first | {"seed": seed})]]
                commands += [] if second is None else [["extend", out, "--budget", "50", *flags(second)]]
                runs.append([json.loads(timed([*ENTIRE, *command, "--json"])[2]) for command in commands])
        matrices = np.sum([[result["confusion_matrix"] for result in run] for run in runs], axis=0)
        recalls = [100 * matrix.diagonal()[8:].sum() / matrix[8:].sum() for matrix in matrices]
        finals = [100 * run[-1]["accuracy"] for run in runs]
        row(name, f"{np.mean(finals):.1f}", *(", ".join(f"{one:.1f}" for one in some) for some in (finals, recalls)))


def write_books(folder, pattern, rounds, clients=100_000, cohort=1000, months=12):
    """Periods with the settings of the run in `pattern`, and payouts between them. Of several, each lacks a tenth."""
    from entire.contracts.money import Terms
    from entire.ledger import entries
    from entire.ledger.bookkeeper import keeping_books, read_books
    from entire.ledger.journal import create_ledger
    from entire.reporting.run_files import write_run_files

    model, rng = read_books(pattern), np.random.default_rng(0)
    period = model.period.opened.model_copy(update={"added": 10**12, "rounds": rounds})

    def sign_up(month):
        present = [number for number in range(clients) if months == 1 or (number + month) % 10]
        return entries.SignedUp(
            terms=[Terms(0.005 + item / 1000, 1.0, Fraction(10**6 + item, 3)) for item in range(10)],
            clients=[f"c{number}" for number in present],
            picks=[number % 10 for number in present],
            examples=[10] * len(present),
        )

    folder.mkdir()
    create_ledger(folder, [model.opened, period, sign_up(0)], {})
    with keeping_books(folder) as keeper, keeper.transaction() as books:
        for month in range(months):
            if month:
                due = {index: member.due for index, member in enumerate(books.members) if member.due}
                payout = entries.Payout(payout=month, indexes=list(due), amounts=list(due.values()))
                for entry in (payout, period, sign_up(month)):
                    keeper.post(entry)
            present = np.flatnonzero(~books.members.left)
            for number in range(month * rounds + 1, (month + 1) * rounds + 1):
                invited = sorted(rng.choice(present, cohort, replace=False).tolist())
                pay = books.members.next_instalments(np.array(invited)).tolist()
                keeper.post(entries.Invited(round=number, attempt=1, indexes=invited))
                verdicts = entries.Verdicts(scores={"norm": rng.random(cohort).round(3).tolist()})
                keeper.post(entries.RoundEnded(round=number, attempt=1, delivered=invited, pay=pay, verdicts=verdicts))
            keeper.post(model.period.closed)
    write_run_files(folder, books)


def apart(function, *arguments):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(function, arguments)


def versions(against):
    """The command by its version's name: this one, and that in the source folder `against`."""
    return ({"other": ["env", f"PYTHONPATH={against.resolve()}", *ENTIRE]} if against else {}) | {"this": ENTIRE}


def process_costs(command):
    """A process's seconds on the processor and on the clock, its peak memory in MB, and its output."""
    before = os.times()
    measured = timed(command)
    return sum(os.times()[2:4]) - sum(before[2:4]), *measured


def books_costs(command, folder, *arguments):
    """Of a command on a copy of the run in `folder`."""
    with tempfile.TemporaryDirectory() as place:
        name, *rest = arguments
        out = ["--out", Path(place, "payout.csv")] * (name == "pay")
        return process_costs([*command, name, shutil.copytree(folder, Path(place, "run")), *rest, *out])[:3]


def write_pattern(folder):
    timed([*ENTIRE, "run", "--out", folder, "--set", "training.rounds=2"])
    return folder


def books(arguments):
    header("rounds a period", "command", "version", "processor seconds", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as place:
        pattern = write_pattern(Path(place, "pattern"))
        for rounds in (20, 220):
            apart(write_books, year := Path(place, str(rounds)), pattern, rounds)
            for words in ("pay", "statement --client c1", "statement", "status"):
                for version, command in versions(arguments.against).items():
                    processor, seconds, memory = books_costs(command, year, *words.split())
                    row(rounds, f"`{words}`", version, f"{processor:.1f}", f"{seconds:.1f}", f"{memory:.0f}")


def main():
    parts, options = {part.__name__: part for part in (repricing, accuracy, books)}, parser(__doc__)
    options.add_argument("part", choices=parts)
    options.add_argument("--costs", type=Path, help="for repricing: a CSV whose last column has true costs")
    options.add_argument("--against", type=Path, help="for books: the src folder of another version")
    options.add_argument("--draws", type=int, default=200)
    options.add_argument("--seeds", type=int, default=3)
    arguments = options.parse_args()
    if arguments.part == "repricing" and not arguments.costs:
        options.error("repricing needs --costs")
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
