"""How time and memory grow with types, rows, clients and parameters. Each case runs in a process of its own."""

import argparse
import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import entire
from measure import ENTIRE, flags, header, row, timed
from programme import apart, books_costs, process_costs, versions, write_books, write_pattern


def million_types():
    rng = np.random.default_rng(0)
    costs, shares = rng.lognormal(size=10**6), rng.dirichlet(np.ones(10**6))
    start = time.perf_counter()
    passed = entire.audit(entire.design(entire.Market(costs, 10**6, shares=shares), 10**6)).passed
    print(f"{time.perf_counter() - start:.2f} s, audit passed: {passed}")


def ten_epsilons():
    from entire.config.loading import load_config
    from entire.contracts.configured import configured_menu
    from entire.server.offer import make_offer

    for epsilon in (1, 3, 8):
        config, start = load_config(None, [f"privacy.epsilon={epsilon}"]), time.perf_counter()
        make_offer(config, *configured_menu(config))
        print(f"{time.perf_counter() - start:.1f} s at ε = {epsilon}", end="; " if epsilon < 8 else "\n")


class InstantFleet:
    """Every invitee answers at once, so only the coordinator and the ledger take time."""

    is_real = False

    def departed(self):
        return ()

    def confirm(self, *_):
        pass

    def train_ahead(self, *_):
        pass

    def train(self, current, invitations):
        from entire.core.weights import Weights
        from entire.server.fleet import Reply

        update = Weights(np.full_like(current.weights.parameters, 1e-3))
        return (Reply(invitation.client, current.number, current.attempt, update) for invitation in invitations)


def coordinate(folder, clients, level, parameters, rounds):
    """The seconds that each round takes with `drift` and `systematic`, the heaviest choices, and no screen."""
    from fractions import Fraction

    from entire.config.loading import validated
    from entire.config.resolved import ResolvedConfig
    from entire.contracts.money import Terms
    from entire.core.weights import Layout, Weights
    from entire.ledger import entries
    from entire.ledger.bookkeeper import keeping_books
    from entire.ledger.journal import create_ledger
    from entire.server.coordinator import Coordinator, UpdateChecks
    from entire.server.global_model import initial_state
    from entire.server.learner import Learner

    class Idle(Learner):
        layout, first_weights, work = Layout({"w": (parameters,)}), None, None

        def evaluate(self, weights):
            return {}

    levels = np.minimum(1, level * np.linspace(0.5, 1.5, 10) if level < 1 else np.ones(10)).tolist()
    training = {"rounds": rounds, "schedule": "systematic", "aggregator": "drift", "server_optimiser": "adam"}
    training |= {"learning_rate": 0.1, "server_learning_rate": 0.01, "server_momentum": 0.5, "server_decay": 0}
    config = validated(ResolvedConfig, {"training": training | {"evaluate_every": 1}}, folder, {})
    project = entries.Project(absolute=str(folder))
    opening = [
        entries.Opened(origin="python", currency=None, decimals=6, tensors={}, project=project, versions={}),
        entries.PeriodOpened(added=10**15, capped=True, rounds=rounds, settings={}, menus=[]),
        entries.SignedUp(
            terms=[Terms(each, 1.0, Fraction(1000, 3)) for each in levels],
            clients=[f"c{index}" for index in range(clients)],
            picks=[index % 10 for index in range(clients)],
            examples=[10] * clients,
        ),
    ]
    create_ledger(folder, opening, initial_state(Weights(np.zeros(parameters, np.float32))))
    with keeping_books(folder) as keeper:
        Coordinator(config, keeper, InstantFleet(), Idle(), UpdateChecks(), None).run()
        return [ended.seconds for ended in keeper.books.period.rounds]


def coordinator_alone():
    with tempfile.TemporaryDirectory() as folder:
        seconds, start = np.mean(coordinate(Path(folder), 100_000, 0.01, 10, 200)), time.perf_counter()
        entire.statement(folder)
        print(f"{seconds:.3f} s a round; {time.perf_counter() - start:.2f} s for the statement")


def stored_updates():
    tracemalloc.start()
    with tempfile.TemporaryDirectory() as folder:
        coordinate(Path(folder), 1000, 1, 10**6, 1)
    print(f"heap peak {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")


CASES = {
    "design and audit 1,000,000 types": million_types,
    "calibrate ten items' noise": ten_epsilons,
    "coordinator alone: 100,000 clients, mean level 0.01": coordinator_alone,
    "store 1,000 updates of 1,000,000 parameters": stored_updates,
}


def parts(_):
    header("case", "measured", "process seconds", "peak MB")
    for name in CASES:
        seconds, memory, output = timed([sys.executable, __file__, name])
        row(name, output.strip(), f"{seconds:.1f}", f"{memory:.0f}")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        costs = Path(folder) / "costs.csv"
        costs.write_text("client,cost\n" + "".join(f"c{i},{c:.6f}\n" for i, c in enumerate(rng.lognormal(size=10**6))))
        for name, command in (
            ("`entire --help`", ["--help"]),
            ("`entire design`", ["design"]),
            (
                "`entire design`, with ironing",
                ["design", *flags({"market.costs": [1, 2, 3], "market.shares": [0.45, 0.1, 0.45]})],
            ),
            ("`entire estimate`, 1,000,000 rows", ["estimate", costs, "--items", "10"]),
        ):
            seconds, memory, _ = min(timed([*ENTIRE, *command]) for _ in range(3))
            row(name, "best of 3", f"{seconds:.2f}", f"{memory:.0f}")


def write_examples(file, clients):
    rng = np.random.default_rng(0)
    inputs, labels = rng.standard_normal((20 * clients, 100), np.float32), rng.integers(10, size=20 * clients)
    np.savez(file, x=inputs, y=labels, x_test=inputs[:500], y_test=labels[:500])


class Growth:
    """A table by size. What a further client takes, over the size before, stays the same if growth is linear."""

    def __init__(self, *more):
        self._before = {}
        further = ("ms a further client", "kB a further client")
        header("clients", "version", "processor seconds", "seconds", "peak MB", *further, *more)

    def add(self, clients, version, processor, seconds, memory, *more):
        now = np.array([clients, processor, memory])
        step, self._before[version] = now - self._before.get(version, now), now
        further = [f"{1000 * each / step[0]:.3g}" if step[0] else "" for each in step[1:]]
        row(f"{clients:,}", version, f"{processor:.1f}", f"{seconds:.1f}", f"{memory:.0f}", *further, *more)


def run(arguments):
    """Clients of 20 examples with 100 inputs, which take 8 kB. About one in seven is in each round."""
    table = Growth("updates", "seconds in rounds", "ledger MB")
    for clients in arguments.clients or (1000, 10_000, 100_000):
        with tempfile.TemporaryDirectory() as place:
            apart(write_examples, data := Path(place, "examples.npz"), clients)
            settings = {"data.file": str(data), "market.clients": clients, "contracts.budget": clients}
            settings["training.rounds"] = arguments.rounds
            for version, command in versions(arguments.against).items():
                out = Path(place, version)
                *measured, output = process_costs([*command, "run", "--out", out, "--json", *flags(settings)])
                result, stored = json.loads(output), (out / "ledger.sqlite").stat().st_size / 2**20
                more = f"{result['updates']:,}", f"{result['train_seconds']:.1f}", f"{stored:.0f}"
                table.add(clients, version, *measured, *more)


def pay(arguments):
    """After one period, in each of whose rounds a tenth of the clients delivered."""
    table = Growth()
    with tempfile.TemporaryDirectory() as place:
        pattern = write_pattern(Path(place, "pattern"))
        for clients in arguments.clients or (10_000, 100_000, 1_000_000):
            apart(
                write_books, folder := Path(place, str(clients)), pattern, arguments.rounds, clients, clients // 10, 1
            )
            for version, command in versions(arguments.against).items():
                table.add(clients, version, *books_costs(command, folder, "pay"))


def main():
    known, options = {part.__name__: part for part in (parts, run, pay)}, argparse.ArgumentParser(description=__doc__)
    options.add_argument("part", choices=known, nargs="?", default="parts")
    options.add_argument("--clients", type=int, nargs="+", help="for run and pay: the sizes, from small to large")
    options.add_argument("--rounds", type=int, default=20)
    options.add_argument("--against", type=Path, help="for run and pay: the src folder of another version")
    arguments = options.parse_args()
    known[arguments.part](arguments)


if __name__ == "__main__":
    CASES[sys.argv[1]]() if sys.argv[1:] and sys.argv[1] in CASES else main()
