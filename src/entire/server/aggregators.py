"""From a round's updates Δ_n to the server step u, summed as they come.

ω_n is a client's fraction of the data, and π_n the probability that its update is accepted.
"""

from abc import ABC, abstractmethod

import numpy as np

from entire.core.arrays import Array
from entire.core.state import State
from entire.server import kinds


class Aggregator(ABC):
    """A rule that turns a round's updates into the server's step. Subclass it for one of your own.

    An update is a flat array, and a client is its index. Whatever must outlive a round belongs in
    `self.state`, which is what makes resuming exact.
    """

    #: It keeps an update for each client in `state`, so the run checks that the disk has room.
    stores_updates = False
    #: It sends a `correction`, which only the built-in local loop can apply.
    steers_clients = False
    #: Why `[privacy]` does not cover it. None claims that the step is exactly Σ ω_n·Δ_n / π_n.
    voids_privacy: str | None = "may use updates in other ways than a weighted sum"

    def start(self, fractions: Array, zeros: Array, state: State) -> None:
        """Called when a run starts or resumes, with each client's ω_n and an update of zeros.

        If the model grows, as trees do, it is called before every round.
        """
        self.fractions, self.zeros, self.state = fractions, zeros, state

    @abstractmethod
    def add(self, index: int, update: Array, chance: float) -> None:
        """Take in one client's update, which had the probability `chance` of being here."""

    @abstractmethod
    def finish(self) -> Array:
        """The round's step, also if no update came. The next round starts empty."""

    def correction(self, index: int) -> Array | None:
        """What the client should add to its model over its local steps. It is taken off its update again."""
        return None

    def forget(self, index: int) -> None:  # noqa: B027
        """Drop what is stored about a client. It is called between rounds."""

    def reweigh(self) -> None:  # noqa: B027
        """Called once, after `start`, when a later period opens. `fractions` has changed, and is 0 for who has left."""


class _Sum:
    """A weighted sum in 64 bits, so that the order in which replies arrive does not show in a 32-bit model."""

    def __init__(self, like: Array) -> None:
        self._total, self._dtype = np.zeros(like.shape), like.dtype

    def add(self, weight: float, term: Array) -> None:
        self._total += float(weight) * term

    def take(self) -> Array:
        total = self._total.astype(self._dtype)
        self._total.fill(0)
        return total


class Unbiased(Aggregator):
    """u = Σ ω_n·Δ_n / π_n (Lu et al. 2025). It is never divided by the sum of the weights."""

    voids_privacy: str | None = None

    def start(self, fractions: Array, zeros: Array, state: State) -> None:
        super().start(fractions, zeros, state)
        self._sum = _Sum(zeros)

    def add(self, index: int, update: Array, chance: float) -> None:
        self._sum.add(self.fractions[index] / chance, update)

    def finish(self) -> Array:
        return self._sum.take()


class Average(Unbiased):
    """u = Σ ω_n·Δ_n / Σ ω_n: FedAvg, which favours the clients that take part most."""

    voids_privacy = "divides by who took part"
    _present = 0.0

    def add(self, index: int, update: Array, chance: float) -> None:
        super().add(index, update, 1.0)
        self._present += float(self.fractions[index])

    def finish(self) -> Array:
        present, self._present = self._present or 1.0, 0.0
        return super().finish() / present


class Memory(Unbiased):
    """u = h̄ + Σ ω_n·(Δ_n − h_n) / π_n, with h_n the client's last update and h̄ = Σ ω_n·h_n (after FedVARP)."""

    stores_updates = True
    voids_privacy = "reuses updates in later rounds"

    def start(self, fractions: Array, zeros: Array, state: State) -> None:
        super().start(fractions, zeros, state)
        self._mean = self._read("mean")
        self._mean_change = _Sum(zeros)

    def add(self, index: int, update: Array, chance: float) -> None:
        news = update - self._stored(index)
        super().add(index, news, chance)
        self._mean_change.add(self.fractions[index], news)
        self.state[str(index)] = update

    def finish(self) -> Array:
        step = self._mean + super().finish()
        self._set_mean(self._mean + self._mean_change.take())
        return np.asarray(step)

    def forget(self, index: int) -> None:
        self._set_mean(self._mean - float(self.fractions[index]) * self._stored(index))
        self.state[str(index)] = self.zeros

    def reweigh(self) -> None:
        mean = _Sum(self.zeros)
        for index in np.flatnonzero(self.fractions).tolist():
            mean.add(self.fractions[index], self._stored(index))
        self._set_mean(mean.take())

    def _set_mean(self, mean: Array) -> None:
        self._mean = self.state["mean"] = mean

    def _stored(self, index: int) -> Array:
        return self._read(str(index))

    def _read(self, name: str) -> Array:
        stored = self.state.get(name)
        return self.zeros if stored is None else stored


class Drift(Memory):
    """`Memory`, with clients steered by c_n = h̄ − h_n while they train (after SCAFFOLD)."""

    steers_clients = True

    def correction(self, index: int) -> Array:
        return np.asarray(self._mean - self._stored(index))


class Kinds(Aggregator):
    """A mean of the clients' last updates in which alike ones share a weight, most of which goes to the newest.

    A small cohort lacks some kinds of client and has others thrice. This evens that out, at the price of a bias
    towards rare kinds. Its time grows with the square of the cohort.
    """

    stores_updates = True
    voids_privacy = "reuses updates in later rounds"

    def start(self, fractions: Array, zeros: Array, state: State) -> None:
        super().start(fractions, zeros, state)
        stored = state.get("heard")
        # For each client: the rounds since its last update, and its ω_n / π_n summed over all its updates.
        self._heard = {} if stored is None else {int(index): (age, mass) for index, age, mass in stored.tolist()}

    def add(self, index: int, update: Array, chance: float) -> None:
        self._heard[index] = 0, self._heard.get(index, (0, 0))[1] + float(self.fractions[index]) / chance
        self.state[str(index)] = update

    def finish(self) -> Array:
        step, indexes = _Sum(self.zeros), sorted(self._heard)
        if indexes:
            ages, masses = np.array([self._heard[index] for index in indexes]).T
            weights = kinds.weights(map(self._stored, indexes), ages, masses)
            for index, weight in zip(indexes, weights, strict=True):
                step.add(weight, self._stored(index))
        newest = sorted(indexes, key=lambda index: self._heard[index][0])[: kinds.MOST_UPDATES]
        self._keep({index: (self._heard[index][0] + 1, self._heard[index][1]) for index in newest})
        return step.take()

    def forget(self, index: int) -> None:
        self._keep({other: heard for other, heard in self._heard.items() if other != index})
        self.state[str(index)] = self.zeros

    def reweigh(self) -> None:
        self._keep({index: heard for index, heard in self._heard.items() if self.fractions[index]})

    def _keep(self, heard: dict[int, tuple[float, float]]) -> None:
        self._heard = heard
        self.state["heard"] = np.array([(index, *rest) for index, rest in heard.items()], float).reshape(-1, 3)

    def _stored(self, index: int) -> Array:
        return np.asarray(self.state.get(str(index)))


AGGREGATORS = {"unbiased": Unbiased, "average": Average, "memory": Memory, "drift": Drift, "kinds": Kinds}
