"""The ε of client-level differential privacy when every client has its own sampling rate.

With N clients, updates clipped to C and noise of deviation ν on the unbiased step, a client at level q
has the noise multiplier q·σ, where σ = ν·N / C is the run's `sigma`.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from entire.core.errors import MissingExtraError

_CAP_SHARE_OF_DELTA = 0.01
_LEAST_MULTIPLIER = 0.1  # The accountant's grid grows with its inverse square.


@dataclass(frozen=True)
class Guarantee:
    """The (ε, δ) that the worst-off client is promised over a number of rounds."""

    epsilon: float
    delta: float
    rounds: int

    @property
    def overrun_risk(self) -> float:
        """The chance γ of a capped run that δ leaves room for: δ = the accountant's δ + (1 + e^ε)·γ."""
        return _CAP_SHARE_OF_DELTA * self.delta / (1 + math.exp(self.epsilon))

    @property
    def grid(self) -> float:
        """The accountant rounds up, so its grid only sets how tight ε is."""
        return self.epsilon / (100 * math.sqrt(self.rounds))

    def epsilon_at(self, level: float, sigma: float, past: "Past" = ()) -> float:
        """With a client's `past`, it is the ε of all its periods together."""
        return _composed((*past, Exposure(self, level, sigma))) if past else _epsilon(self, level, level * sigma)

    def delta_after(self, past: "Past") -> float:
        """That of a client with this `past`. Each period's chance of a capped run takes a δ of its own."""
        return float(Fraction(str(self.delta)) * (len(past) + 2)) if past else self.delta

    def least_sigma(
        self,
        ceilings: Mapping[float, float],
        *,
        at_least: float = 0,
        on_step: Callable[[], None] = lambda: None,
    ) -> float:
        """The least σ at which a client at each level keeps within that level's ceiling on ε."""
        sigma = at_least
        for level in sorted(ceilings):  # The lowest level nearly always needs the most noise.
            if level * sigma < _LEAST_MULTIPLIER or self.epsilon_at(level, sigma) > ceilings[level]:
                sigma = max(sigma, self._calibrated(level, ceilings[level]))
            on_step()
        return sigma

    def _calibrated(self, level: float, epsilon: float) -> float:
        from scipy.optimize import brentq

        def excess(sigma: float) -> float:
            return self.epsilon_at(level, sigma) - epsilon

        # A central-limit guess, since the accountant is slow where the noise is far too small.
        tail = math.sqrt(2 * math.log(1 / self.delta))
        shift = math.sqrt(tail**2 + 2 * epsilon) - tail
        low = high = 1 / math.sqrt(math.log1p((shift / level) ** 2 / self.rounds)) / level
        while excess(high) > 0:
            low, high = high, high * 1.3
        while excess(low) <= 0:
            if low * level < _LEAST_MULTIPLIER:
                return low  # A client so seldom invited that δ alone covers it.
            low, high = low / 1.3, low
        sigma = float(brentq(excess, low, high, rtol=1e-4))
        while excess(sigma) > 0:
            sigma *= 1 + 1e-4
        return sigma


class Exposure(NamedTuple):
    """One period of one client, as the accountant sees it."""

    guarantee: Guarantee
    level: float
    sigma: float


Past: TypeAlias = tuple[Exposure, ...]


def _library() -> ModuleType:
    try:
        import dp_accounting
    except ImportError:
        raise MissingExtraError("[privacy]", "privacy") from None
    return dp_accounting  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=4096)
def _epsilon(guarantee: Guarantee, level: float, noise_multiplier: float) -> float:
    library = _library()
    accountant = library.pld.PLDAccountant(value_discretization_interval=guarantee.grid)
    accountant.compose(
        library.PoissonSampledDpEvent(level, library.GaussianDpEvent(noise_multiplier)), guarantee.rounds
    )
    return float(accountant.get_epsilon((1 - _CAP_SHARE_OF_DELTA) * guarantee.delta))


@functools.lru_cache(maxsize=4096)
def _composed(periods: Past) -> float:
    loss = _loss(periods, max(period.guarantee.grid for period in periods))
    return float(loss.get_epsilon_for_delta((1 - _CAP_SHARE_OF_DELTA) * periods[-1].guarantee.delta))


@functools.lru_cache(maxsize=512)
def _loss(periods: Past, grid: float) -> Any:
    """The distribution of the privacy loss. Many clients share a past, and many pasts a period."""
    if len(periods) > 1:
        half = len(periods) - 1 if len(periods) < 50 else len(periods) // 2  # It bounds the recursion.
        return _loss(periods[:half], grid).compose(_loss(periods[half:], grid))
    ((guarantee, level, sigma),) = periods
    a_round = _library().pld.privacy_loss_distribution.from_gaussian_mechanism(
        level * sigma, sampling_prob=level, value_discretization_interval=grid
    )
    return a_round.self_compose(guarantee.rounds)
