"""From a round's updates Δ_n to the server step u, summed as they come.

ω_n is a client's share of the data, and π_n the probability that its update is accepted.
"""

from typing import Protocol

import numpy as np

from entire.arrays import Array


class State(Protocol):
    """Arrays by name, which outlive the round. What is read must not be changed in place."""

    def get(self, name: str, /) -> Array | None: ...
    def __setitem__(self, name: str, array: Array, /) -> None: ...


class _Sum:
    """It is kept in 64 bits, so that the order in which replies arrive does not show in a 32-bit model."""

    def __init__(self, like: Array) -> None:
        self._total, self._dtype = np.zeros(like.shape), like.dtype

    def add(self, weight: float, term: Array) -> None:
        self._total += float(weight) * term

    def take(self) -> Array:
        total = self._total.astype(self._dtype)
        self._total.fill(0)
        return total


class Unbiased:
    """u = Σ ω_n·Δ_n / π_n (Lu et al. 2025). It is never divided by the sum of the weights."""

    def __init__(self, shares: Array, like: Array, state: State) -> None:
        self._shares, self._state = shares, state
        self._sum = _Sum(like)

    def correction(self, client: int) -> Array | None:
        """What the client should add to its model over its local steps."""
        return None

    def add(self, client: int, update: Array, chance: float) -> None:
        self._sum.add(self._shares[client] / chance, update)

    def finish(self) -> Array:
        """The round's step. The next round starts empty."""
        return self._sum.take()

    def forget(self, client: int) -> None:
        """Drop what is stored about a client. Call it between rounds."""


class Average(Unbiased):
    """u = Σ ω_n·Δ_n / Σ ω_n: FedAvg, which favours the clients that take part most."""

    _weight = 0.0

    def add(self, client: int, update: Array, chance: float) -> None:
        super().add(client, update, 1.0)
        self._weight += float(self._shares[client])

    def finish(self) -> Array:
        weight, self._weight = self._weight or 1.0, 0.0
        return super().finish() / weight


class Memory(Unbiased):
    """u = h̄ + Σ ω_n·(Δ_n − h_n) / π_n, with h_n the client's last update and h̄ = Σ ω_n·h_n (after FedVARP)."""

    def __init__(self, shares: Array, like: Array, state: State) -> None:
        super().__init__(shares, like, state)
        self._zero = np.zeros_like(like)
        self._last_read: dict[int, Array] = {}  # `Drift` needs a client's update twice in a row.
        self._mean = self._or_zero(state.get("memory/mean"))
        self._mean_change = _Sum(like)

    def add(self, client: int, update: Array, chance: float) -> None:
        news = update - self._stored(client)
        super().add(client, news, chance)
        self._mean_change.add(self._shares[client], news)
        self._store(client, update)

    def finish(self) -> Array:
        step = self._mean + super().finish()
        self._set_mean(self._mean + self._mean_change.take())
        return np.asarray(step)

    def forget(self, client: int) -> None:
        self._set_mean(self._mean - float(self._shares[client]) * self._stored(client))
        self._store(client, self._zero)

    def _set_mean(self, mean: Array) -> None:
        self._mean = self._state["memory/mean"] = mean

    def _store(self, client: int, update: Array) -> None:
        self._state[f"memory/{client}"] = update
        self._last_read = {}

    def _stored(self, client: int) -> Array:
        if client not in self._last_read:
            self._last_read = {client: self._or_zero(self._state.get(f"memory/{client}"))}
        return self._last_read[client]

    def _or_zero(self, stored: Array | None) -> Array:
        return self._zero if stored is None else stored


class Drift(Memory):
    """`Memory`, with clients steered by c_n = h̄ − h_n while they train (after SCAFFOLD).

    `add` takes g_n = Δ_n − c_n, the part of the update that is the client's own.
    """

    def correction(self, client: int) -> Array:
        return np.asarray(self._mean - self._stored(client))


AGGREGATORS = {"unbiased": Unbiased, "average": Average, "memory": Memory, "drift": Drift}
STATEFUL = ("memory", "drift")
