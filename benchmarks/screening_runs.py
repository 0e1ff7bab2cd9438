"""One run of the screening benchmarks, reduced to its figures and kept as a file, so that a benchmark can resume."""

import hashlib
import json
import math
import tempfile
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from entire.config.loading import build_config
from entire.core.randomness import Randomness
from entire.data.images import read_images
from entire.data.rows import Rows
from entire.ledger.bookkeeper import read_books
from entire.ledger.verdicts import NO_FIT
from entire.runs.builders import configured
from entire.runs.lifecycle import start_or_resume
from entire.simulation.cheats import cast_cheats
from screening_peers import PEERS


def _digits(images, labels, rng):
    """Another data set's images with the same labels, enlarged to the same size."""
    others, digits = read_images("digits", None)[0]
    chosen = others[[rng.choice(np.flatnonzero(digits == label)) for label in labels]].reshape(-1, 1, 8, 8)
    places = np.arange(images.shape[-1]) * 8 // images.shape[-1]
    return chosen[..., places, :][..., places]


# Ways in which an honest client's standardised images may be unlike the others'.
UNLIKE = {
    "turned": lambda images, **_: np.rot90(images, 1, (-2, -1)),
    "inverted": lambda images, **_: -images,
    "shifted": lambda images, **_: np.roll(images, (7, 7), (-2, -1)),
    "noisy": lambda images, rng, **_: images + rng.normal(0, 2, images.shape),
    "digits": _digits,
    "brighter": lambda images, **_: images + 3,
    "times 0.01": lambda images, **_: images / 100,
    "times 10": lambda images, **_: images * 10,
    "times 255": lambda images, **_: images * 255,
}


@dataclass(frozen=True)
class Run:
    """Settings, and what they cannot say. `rule` is "screen", "no reference", "off" or a peer's name.

    The reference is taken from the clients' data under every rule, so that they all train on the same.
    """

    settings: dict = field(default_factory=dict)
    rule: str = "screen"
    examples: int | None = None  # Each client keeps only so many.
    unlike: dict = field(default_factory=dict)  # Kinds of `UNLIKE`, by the clients' places.

    def changed(self, settings=None, **changes):
        return replace(self, settings=self.settings | (settings or {}), **changes)

    def file(self, folder):
        named = {key: value for key, value in self.settings.items() if key not in ("data.path", "data.file")}
        text = json.dumps(asdict(replace(self, settings=named)), sort_keys=True)
        return folder / f"{self.rule.replace(' ', '-')}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"


@dataclass(frozen=True)
class Figures:
    """A run's metrics, and a row for each client."""

    metrics: dict
    clients: pd.DataFrame


class _Builder(configured.ConfiguredBuilder):
    def __init__(self, run):
        self.run = run
        own = {"off": {"screening.enabled": False}} | {peer: {"training.aggregator": "average"} for peer in PEERS}
        super().__init__(build_config({}, Path.cwd(), {"training.workers": 1} | run.settings | own.get(run.rule, {})))

    def build(self, config, books=None):
        deal = configured.deal

        def altered(*arguments):
            dealt = self._altered(deal(*arguments))
            self.costs = configured.true_costs(config, dealt)
            self.places = {name: place for place, name in enumerate(dealt)}
            return dealt

        with patch.object(configured, "deal", altered):
            job = super().build(config, books)
        if self.run.rule == "no reference":
            job.learner.reference = None
        if peer := PEERS.get(self.run.rule):
            job.learner.screen = lambda config, *_: peer(job.learner, config)
        return job

    def _altered(self, dealt):
        if self.run.examples:
            dealt = {name: own.subset(np.arange(self.run.examples)) for name, own in dealt.items()}
        if self.run.unlike:
            clients, rng = list(dealt.values()), np.random.default_rng(self.config.seed)
            inputs = clients[0].inputs.copy()
            for place, kind in self.run.unlike.items():
                rows = clients[place].rows
                inputs[rows] = UNLIKE[kind](inputs[rows], labels=clients[place].targets[rows], rng=rng)
            dealt = {name: Rows(inputs, own.targets, own.rows) for name, own in dealt.items()}
        return dealt


def finished(run, out):
    builder = _Builder(run)
    with patch("entire.ledger.verdicts.SUSPENDING_DOUBT", math.inf) if run.rule in PEERS else nullcontext():
        return builder, start_or_resume(builder, out, report=False)


def figures(run, folder, *, compute=True):
    """None if the run is still to do and `compute` is false."""
    file = run.file(folder)
    if not file.exists():
        if not compute:
            return None
        with tempfile.TemporaryDirectory() as work:
            builder, result = finished(run, Path(work))
            clients = list(_clients(builder, result, read_books(Path(work))))
        folder.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".part").write_text(json.dumps({"metrics": result.metrics, "clients": clients}))
        file.with_suffix(".part").replace(file)
    stored = json.loads(file.read_text())
    return Figures(stored["metrics"], pd.DataFrame(stored["clients"]))


def _clients(builder, result, books):
    config, rounds = builder.config, books.period.rounds
    randomness = Randomness.from_seed(config.seed)
    kinds = cast_cheats(config.population.cheats, len(builder.places), randomness)
    for index, account in enumerate(result.statement.clients):
        place = builder.places[account.client]
        delivered = [ended for ended in rounds if index in ended.delivered]
        draws = [randomness.uniform(1, "faking", place, ended.round)[0] for ended in delivered if place in kinds]
        flags = [
            reason
            for ended in delivered
            if ended.verdicts
            for reason, indexes in ended.verdicts.flagged.items()
            if index in indexes
        ]
        yield {
            "kind": kinds.get(place, builder.run.unlike.get(place, "honest")),
            "level": account.participation,
            "reward": account.reward,
            "price": account.price,
            "round_cost": float(builder.costs[place]) / config.training.rounds,
            "examples": account.examples,
            "delivered": account.delivered,
            "faked": sum(int(draw < config.population.faked_share) for draw in draws),
            "failed": account.failed,
            "flagged": len(flags),
            "left_out": len(flags) - flags.count(NO_FIT),
            "abstained": sum(index in ended.verdicts.abstained for ended in delivered if ended.verdicts),
            "earned": float(account.earned),
            "held": float(account.held),
            "forfeited": float(account.forfeited),
            "suspended": account.status == "suspended",
            "screen_suspends": books.members[index].doubt.suspends,
        }
