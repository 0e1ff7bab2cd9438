"""How time and memory grow with types, rows, clients and parameters. Each case runs in a process of its own."""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import entire
from measure import ENTIRE, flags, header, row, timed, whole_run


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


def main():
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

        header("clients, 20 examples each", "mean cohort", "seconds in 20 rounds", "process seconds", "peak MB")
        for clients, budget in ((1000, 1000), (10_000, 10_000), (10_000, 1000)):
            data = Path(folder) / f"{clients}.npz"
            inputs, labels = (
                rng.standard_normal((20 * clients, 100), np.float32),
                rng.integers(10, size=20 * clients),
            )
            np.savez(data, x=inputs, y=labels, x_test=inputs[:500], y_test=labels[:500])
            settings = {
                "data.file": str(data),
                "market.clients": clients,
                "contracts.budget": budget,
                "training.rounds": 20,
            }
            seconds, memory, result = whole_run(settings)
            row(
                f"{clients:,}",
                result["updates"] // 20,
                f"{result['train_seconds']:.2f}",
                f"{seconds:.1f}",
                f"{memory:.0f}",
            )


if __name__ == "__main__":
    CASES[sys.argv[1]]() if sys.argv[1:] else main()
