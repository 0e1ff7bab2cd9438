"""Small federations for tests: scripted fleets with no PyTorch, and toy data sets."""

import json
import os
import resource
import signal
import sqlite3
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np

import entire
from entire.cli import main
from entire.config.loading import validated
from entire.config.resolved import ResolvedConfig
from entire.contracts.money import Terms
from entire.core.randomness import Randomness
from entire.core.weights import Layout, Weights
from entire.ledger import entries
from entire.ledger.bookkeeper import keeping_books, read_books
from entire.ledger.folder import has_run
from entire.ledger.journal import create_ledger
from entire.ledger.result import result_of
from entire.server.coordinator import Coordinator, UpdateChecks
from entire.server.fleet import Reply
from entire.server.global_model import initial_state
from entire.server.learner import Learner


def random_market(rng, most_types=8, clients=None):
    types = int(rng.integers(1, most_types + 1))
    return entire.Market(
        rng.lognormal(size=types),
        clients or int(rng.integers(2, 200)),
        shares=rng.dirichlet(np.full(types, 2.0)),
        importance=rng.lognormal(size=types) if rng.random() < 0.5 else None,
        sensitivity=rng.uniform(0.5, 2),
        cost_exponent=rng.choice([1, 1, 1.5, 2, 3]),
    )


class VectorLearner(Learner):
    """For tests that script the updates themselves."""

    first_weights = work = None

    def __init__(self, shapes, buffers=(), evaluate=lambda weights: {}):
        self.layout, self._evaluate = Layout(shapes, list(buffers)), evaluate

    def evaluate(self, weights):
        return self._evaluate(weights)


class ScriptedFleet:
    """`update(client, current)` gives a vector, `Weights`, or None for silence."""

    is_real = False

    def __init__(self, update=lambda client, current: np.ones(2)):
        self.update, self.rounds, self.told, self.notices = update, [], [], []

    def confirm(self, terms):
        self.confirmed = terms

    def departed(self):
        return ()

    def train_ahead(self, likely, invitations):
        return None

    def notify(self, event, clients):
        self.notices.append((event, clients))

    def train(self, current, invitations):
        self.rounds.append(current)
        for invitation in invitations:
            self.told.append(invitation)
            if (update := self.update(invitation.client, current)) is not None:
                content = update if isinstance(update, Weights) else Weights(np.asarray(update, dtype=float))
                yield Reply(invitation.client, current.number, current.attempt, content)


def simple_terms(levels, examples=None, price=Fraction(10, 3)):
    """A sign-up of the clients "0", "1", ..."""
    return entries.SignedUp(
        terms=[Terms(float(level), 1.0, price) for level in levels],
        clients=[str(n) for n in range(len(levels))],
        picks=list(range(len(levels))),
        examples=[1] * len(levels) if examples is None else examples,
    )


def simple_config(rounds, aggregator="unbiased", *, seed=0, privacy=None, **training):
    plain = {"schedule": "independent", "server_optimiser": "sgd", "learning_rate": 0.1, "evaluate_every": 1}
    plain |= {"server_learning_rate": 1, "server_momentum": 0, "server_decay": 0}
    plain |= {"availability_floor": 1} if privacy else {}
    training = plain | {"rounds": rounds, "aggregator": aggregator} | training
    return validated(ResolvedConfig, {"seed": seed, "training": training, "privacy": privacy}, Path.cwd(), {})


def opening(rounds, cap=None, noise=0):
    """A ledger's first two entries."""
    project = entries.Project(absolute="/")
    return [
        entries.Opened(origin="python", currency=None, decimals=6, tensors={}, project=project, versions={}),
        entries.PeriodOpened(added=cap or 1, capped=bool(cap), rounds=rounds, settings={}, menus=[], noise=noise),
    ]


def coordinate(folder, signed, config, fleet, start=None, evaluate=lambda weights: {}, *, cap=None, noise=0):
    """Run, or go on with, the real coordinator on a real ledger. Returns the result and the weights."""
    start = start or Weights(np.zeros(2))
    if not has_run(folder):
        folder.mkdir(exist_ok=True)
        create_ledger(folder, [*opening(config.training.rounds, cap, noise), signed], initial_state(start))
    with keeping_books(folder) as keeper:
        keeper.ledger._connection.execute("PRAGMA synchronous = OFF")
        learner = VectorLearner({"w": start.parameters.shape}, start.buffers, evaluate)
        coordinator = Coordinator(config, keeper, fleet, learner, UpdateChecks(), Randomness.from_seed(config.seed))
        stop_reason = coordinator.run()
        with keeper.transaction():
            keeper.post(entries.PeriodClosed(stop_reason=stop_reason, metrics={}))
    return result_of(read_books(folder)), coordinator.model.released


def posted(folder, kind):
    """The ledger's entries of one kind, as plain SQL and JSON give them."""
    with closing(sqlite3.connect(Path(folder) / "ledger.sqlite")) as ledger:
        return [json.loads(body) for (body,) in ledger.execute("SELECT body FROM entries WHERE kind = ?", (kind,))]


def blobs(sizes, seed=0, features=6, classes=3):
    """Separable classes, as one TensorDataset for each size."""
    import torch
    from torch.utils.data import TensorDataset

    generator = torch.Generator().manual_seed(seed)
    datasets = []
    for size in sizes:
        labels = torch.randint(classes, (size,), generator=generator)
        inputs = torch.randn(size, features, generator=generator) + 4 * torch.eye(classes, features)[labels]
        datasets.append(TensorDataset(inputs, labels))
    return datasets


def train(model, datasets, out, *, budget=None, **keywords):
    """`entire.train` with costs 1, 2, 1, 2, ... and a budget for about half the rounds."""
    named = datasets if isinstance(datasets, dict) else {f"c{n}": dataset for n, dataset in enumerate(datasets)}
    menu = entire.design(entire.Market([1, 2], len(named)), budget or len(named))
    costs = {name: 1 + n % 2 for n, name in enumerate(named)}
    return entire.train(model, named, menu, costs=costs, out=out, **{"rounds": 20, "workers": 1} | keywords)


def logged_command(arguments, log, file_limit):
    """The body of a child process that runs the command. `file_limit` stands in for a full disk."""
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A suite started in the background ignores Ctrl-C.
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    main(arguments)
