"""Each client's value: the rise in held-out loss without it, from one Newton step or from retrained models."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from entire.core.arrays import Array
from entire.core.groups import groups_at
from entire.evaluation.differences import Z, around, by_group
from entire.evaluation.predictions import EvaluationResult
from entire.evaluation.readout import Sums, newton_step, products, root, row_weights
from entire.ledger.entries import ClientValue, Estimate, Valuation

_PRIOR = 1.0  # The precision of each of the last layer's weights.
_ALL_PAIRS, _NEIGHBOURS = 50, 5  # Of more clients, each is compared with so many on each side in the ranking.


@dataclass(frozen=True)
class _Found:
    """A value, with the `noise` whose distance from another's is the deviation of the two values' difference."""

    estimate: Estimate
    noise: Array
    is_explained: bool
    by_size: float = 0


@dataclass(frozen=True)
class Below:
    """What no step in the last layer would show. With e times fewer rows, the splits lose this `share` of the loss.

    If the first units are a line that is fitted before the rest, `steps` has its step without each client, and
    under "" the one with them all.
    """

    share: float = 0
    steps: Mapping[str, Array] | None = None


def estimated(
    training: Mapping[str, Sums], held_out: Mapping[str, Sums], min_count: int, below: Below
) -> Valuation | None:
    """Without a client, nothing balances the others' gradients, and the last layer moves by H⁻¹·g (Cook 1977).

    Held-out sums are by their owner, which is "" for the server. Those of an unexplained client do not count.
    What is lost `below` goes by size alone, so the intervals leave room for none of it.
    """
    shapes = Counter(one.gradient.shape for one in training.values())
    shape = held_out[""].gradient.shape if "" in held_out else max(shapes, key=shapes.__getitem__, default=None)
    training, held_out = (
        {name: one for name, one in part.items() if one.gradient.shape == shape} for part in (training, held_out)
    )
    if len(training) < 2 or not held_out or shape is None:
        return None
    if below.steps and not (shape[0] == len(first := below.steps[""]) and shape[1] > first.shape[1]):
        return None
    unexplained = _unexplained(training)
    held_out = {name: one for name, one in held_out.items() if name not in unexplained} or held_out
    curvature = _PRIOR * np.eye(shape[1]) + sum(products(one.curvature) for one in training.values())
    whole = Sums(
        sum(one.examples for one in held_out.values()),
        np.sum([one.gradient for one in held_out.values()], axis=0, dtype=float),
        root(np.asarray(sum(products(one.curvature) for one in held_out.values()))),
        root(np.asarray(sum(products(one.scatter) for one in held_out.values()))),
    )
    found, rows = {}, sum(one.examples for one in training.values())
    loss = sum(one.loss for one in held_out.values()) / whole.examples
    start = _after(below.steps[""], curvature, np.zeros(shape)) if below.steps else np.zeros((*shape, 1))
    for client, sums in training.items():
        others = curvature - products(sums.curvature)
        if below.steps is None:
            # Few random mixes leave directions without curvature, along which the step would run off.
            blur = (min_count > 1) * shape[1] / (shape[1] + (rows - sums.examples) / min_count)
            step = newton_step(others * (1 - blur * (1 - np.eye(shape[1]))), sums.gradient)
        elif client in below.steps:
            step = _after(below.steps[client], others, sums.gradient)
        else:
            continue
        (rise, noise), is_explained = _rise(whole, start, step), client not in unexplained
        by_size = is_explained * below.share * abs(loss) * math.log(rows / (rows - sums.examples))
        estimate = around(rise + by_size, Z * math.sqrt(noise @ noise) + by_size)
        found[client] = _Found(estimate, noise, is_explained, by_size)
    return Valuation(method="estimated", examples=whole.examples, loss=loss, clients=_ranked(found))


def _unexplained(training: Mapping[str, Sums]) -> set[str]:
    """If they are most of the clients, with most of the rows, the model is at fault."""
    names = {name for name, one in training.items() if not one.explained}
    lead = sum(one.examples * (1 if name in names else -1) for name, one in training.items())
    return set() if 2 * len(names) > len(training) and lead > 0 else names


def _after(first: Array, curvature: Array, gradient: Array) -> Array:
    """The step of all units, if the `first` ones' is given and the rest make up for it."""
    rest = slice(first.shape[1], None)
    left = gradient[:, rest] - (curvature[:, rest, : rest.start] @ first)[:, :, 0]
    return np.concatenate([first, newton_step(curvature[:, rest, rest], left)], axis=1)


def _rise(sums: Sums, start: Array, end: Array) -> tuple[float, Array]:
    step = end - start
    total = np.vdot(sums.gradient, step) + np.vdot(sums.curvature @ step, sums.curvature @ (start + end)) / 2
    return float(total) / sums.examples, (sums.scatter @ step).ravel() / sums.examples


class Retrained:
    """It sets models that lack one client beside `whole` ones that had the same luck.

    `owners` names each held-out row's client. The rows of the `unexplained` do not count.
    """

    def __init__(
        self,
        whole: Sequence[EvaluationResult],
        owners: Array | None,
        unexplained: Collection[str] = (),
        class_weights: Sequence[float] | None = None,
    ) -> None:
        self._whole, self._unexplained, self._class_weights = whole, unexplained, class_weights
        are_faulty = np.isin(np.full(whole[0].examples, "") if owners is None else owners, list(unexplained))
        self._counted, self._found = ~are_faulty | are_faulty.all(), dict[str, _Found]()
        self._whole_losses = self._losses(whole)

    def add(self, client: str, without: Sequence[EvaluationResult]) -> None:
        from scipy.stats import t

        rises, repeats = self._losses(without) - self._whole_losses, len(without)
        mean, is_explained = float(rises.mean()), client not in self._unexplained
        if not all(one.predictions for one in (*without, *self._whole)):
            self._found[client] = _Found(Estimate(value=mean), np.zeros(0), is_explained)
            return
        of_rows = by_group(rises.mean(axis=0) - mean, groups_at(self._whole[0].groups, np.flatnonzero(self._counted)))
        student = t.ppf(0.975, repeats - 1) / math.sqrt(repeats * (repeats - 1)) if repeats > 1 else 0
        noise = np.append(of_rows / rises.shape[1], (rises.mean(axis=1) - mean) * student / Z)
        self._found[client] = _Found(around(mean, Z * math.sqrt(noise @ noise)), noise, is_explained)

    def _losses(self, results: Sequence[EvaluationResult]) -> Array:
        """By (repeat, row). A loss of the user's own has no term for each row."""
        losses = np.array([np.full(one.examples, one.measured["loss"], float) for one in results])
        for own, told in zip(losses, (one.predictions for one in results), strict=True):
            if told:
                own[:] = told.losses() * row_weights(told, self._class_weights)
        return np.asarray(losses[:, self._counted])

    def valuation(self) -> Valuation:
        losses, clients = self._whole_losses, _ranked(self._found)
        (repeats, examples), loss = losses.shape, float(losses.mean()) if np.isfinite(losses).all() else None
        return Valuation(method="retrained", examples=examples, loss=loss, clients=clients, repeats=repeats)


def _ranked(found: Mapping[str, _Found]) -> list[ClientValue]:
    """Two clients are scored on the same rows, so their difference has an interval of its own."""
    ranked = sorted(name for name in found if math.isfinite(found[name].estimate.high or found[name].estimate.value))
    ranked.sort(key=lambda name: (not found[name].is_explained, -found[name].estimate.value))
    reach = len(ranked) if len(ranked) <= _ALL_PAIRS else _NEIGHBOURS

    def are_alike(one: _Found, other: _Found) -> bool:
        if not (len(one.noise) and len(other.noise)):
            return False
        margin = Z * np.linalg.norm(one.noise - other.noise) + abs(one.by_size - other.by_size)
        return bool(abs(one.estimate.value - other.estimate.value) <= margin)

    return [
        ClientValue(
            client=name,
            value=found[name].estimate,
            explained=found[name].is_explained,
            alike=[
                other
                for other in ranked[max(0, place - reach) : place + reach + 1]
                if other != name and are_alike(found[name], found[other])
            ],
        )
        for place, name in enumerate(ranked)
    ]


def bounded(sums: Sums, examples: int) -> Sums:
    """A client weighs no more than the examples that it signed with, whatever it claims now."""
    if (share := examples / sums.examples) >= 1:
        return sums
    gradient, curvature, scatter = share * sums.gradient, math.sqrt(share) * sums.curvature, share * sums.scatter
    return Sums(examples, gradient, curvature, scatter, sums.explained, share * sums.loss)
