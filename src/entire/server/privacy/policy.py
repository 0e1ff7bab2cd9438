"""The privacy policy: everything that a run does differently under `[privacy]`, in one place."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from entire.config.schema import Config, PrivacySection
from entire.config.training import TrainingSection, part_name
from entire.core.arrays import Array
from entire.core.errors import InputError
from entire.core.progress import progress_bar
from entire.core.randomness import Randomness
from entire.server.aggregators import Aggregator
from entire.server.privacy.accountant import Exposure, Guarantee, Past
from entire.server.schedules import Schedule

MAX_LEVELS, _MAX_REPRICED_LEVELS = 100, 1000


@dataclass(frozen=True)
class Calibration:
    """The noise that a set of levels needs, as the accountant's σ, and the ε that each level then has."""

    sigma: float = 0
    epsilons: Mapping[float, float] = field(default_factory=dict)
    guarantee: Guarantee | None = None

    def epsilon(self, level: float, past: Past) -> float | None:
        """That of a client at this level, with its earlier periods."""
        if past and level and self.guarantee:
            return self.guarantee.epsilon_at(level, self.sigma, past)
        return self.epsilons.get(level)

    def delta(self, past: Past) -> float | None:
        return self.guarantee.delta_after(past) if self.guarantee else None


class Privacy:
    """The policy of a run that promises no privacy, and so allows everything."""

    #: Invitations and noise come from a secret, not from the seed.
    secret_draws = False
    #: The model may depend on who delivered and on what others sent: a stop on NaN, a cap that counts deliveries.
    may_react_to_replies = True
    averages_buffers = True
    #: The server may ask clients how the model does on their rows, and for their personal parts.
    hears_assessments = True
    #: The chance of reaching the cap must be proven, and at most this.
    overrun_risk: float | None = None
    #: The rate × local steps that suits the policy, if it has a view.
    local_travel: float | None = None

    @property
    def warnings(self) -> list[str]:
        return []

    @property
    def fixed_training(self) -> dict[str, float]:
        """Training settings that the policy decides."""
        return {}

    def objection_to(self, part: Schedule | Aggregator) -> str | None:
        return None

    def check_method(self, training: TrainingSection, schedule: Schedule, aggregator: Aggregator) -> None:
        """Refuse settings that the guarantee does not cover."""

    def check_model(self, statistics: Sequence[str], untracked: Sequence[str]) -> None:
        """Refuse a model with running statistics, or one that saves state which the server does not hold."""

    def calibrate(self, levels: Sequence[float], *, menus: int = 1, progress: bool = False) -> Calibration:
        """Before sign-up: the least noise at which every level on offer meets the target."""
        return Calibration()

    def recalibrate(
        self, offered: Calibration, confirmed: Mapping[float, float], pasts: Collection[tuple[float, Past]] = ()
    ) -> Calibration:
        """After sign-up, with each confirmed level's signed one. The ε that a client saw stays a ceiling.

        `pasts` has the confirmed level and the earlier periods of those who have any.
        """
        return offered

    def exposure(self, level: float, clients: int) -> Past:
        """What a period with this policy adds to the past of a client at this level, among so many."""
        return ()

    def noise_for(self, calibration: Calibration, clients: int) -> float:
        """The deviation of the noise on every step."""
        return 0

    def fractions(self, examples: Array) -> Array:
        """How much each client counts in the model."""
        return np.asarray(examples / examples.sum())

    def norm_bound(self, training: TrainingSection) -> float | None:
        return training.max_update_norm

    def noised(self, step: Array, draws: Randomness, round_number: int) -> Array:
        return step


class DifferentialPrivacy(Privacy):
    """Clipped updates of equal weight, drawn independently and in secret, with Gaussian noise on every step."""

    may_react_to_replies = averages_buffers = hears_assessments = False

    def __init__(self, section: PrivacySection, rounds: int, noise: float) -> None:
        self._clip, self._noise = section.clip, noise
        self._guarantee = Guarantee(section.epsilon, section.delta, rounds)
        self.secret_draws = not section.insecure_repeatable
        self.overrun_risk = self._guarantee.overrun_risk
        self.local_travel = section.clip  # Updates then use the room that the clip gives them.

    @property
    def warnings(self) -> list[str]:
        public = "privacy.insecure_repeatable is set: anyone who knows the seed can remove the noise."
        return [] if self.secret_draws else [public]

    @property
    def fixed_training(self) -> dict[str, float]:
        return {"availability_floor": 1.0}

    def objection_to(self, part: Schedule | Aggregator) -> str | None:
        if isinstance(part, Schedule):
            return None if part.independent else "does not draw each client independently"
        return part.voids_privacy or ("sends corrections made from updates" if part.steers_clients else None)

    def check_method(self, training: TrainingSection, schedule: Schedule, aggregator: Aggregator) -> None:
        parts: dict[str, Schedule | Aggregator] = {"schedule": schedule, "aggregator": aggregator}
        for key, part in parts.items():
            if objection := self.objection_to(part):
                raise InputError(
                    f'training.{key} = "{part_name(getattr(training, key))}" voids [privacy]: it {objection}, which '
                    "the accounting does not cover. Remove the key."
                )
        if "availability_floor" in training.model_fields_set and training.availability_floor < 1:
            raise InputError(
                "training.availability_floor voids [privacy]: weights that follow a client's record reveal "
                "that record. Remove the key."
            )
        if training.max_update_norm is not None:
            raise InputError("training.max_update_norm and privacy.clip both bound the norm. Keep privacy.clip alone.")

    def check_model(self, statistics: Sequence[str], untracked: Sequence[str]) -> None:
        if statistics:
            raise InputError(
                f"The model's buffer {statistics[0]} voids [privacy]: running statistics are averaged without noise. "
                "Use GroupNorm or LayerNorm in place of BatchNorm."
            )
        if untracked:
            raise InputError(
                f"The model's {untracked[0]} voids [privacy]: training could fill it with a client's values, and it "
                "is saved without noise. Remove it, or make it a buffer that starts as a tensor."
            )

    def calibrate(self, levels: Sequence[float], *, menus: int = 1, progress: bool = False) -> Calibration:
        if len(levels) > (most := MAX_LEVELS if menus == 1 else _MAX_REPRICED_LEVELS):
            raise InputError(
                f"[privacy] accounts for at most {most} different levels, but the "
                f"{'menu has' if menus == 1 else 're-priced menus have'} {len(levels):,}. "
                "Group the costs with `entire estimate`."
            )
        with progress_bar("Calibrating the noise", len(levels), shown=progress) as advance:
            return self._meeting(dict.fromkeys(levels, self._guarantee.epsilon), 0, advance)

    def recalibrate(
        self, offered: Calibration, confirmed: Mapping[float, float], pasts: Collection[tuple[float, Past]] = ()
    ) -> Calibration:
        shown = {level: offered.epsilons.get(signed, self._guarantee.epsilon) for level, signed in confirmed.items()}
        sigma, epsilon_at = self._meeting(shown, offered.sigma, lambda: None).sigma, self._guarantee.epsilon_at
        for level, past in sorted(pasts, key=lambda pair: pair[0]):
            while epsilon_at(level, sigma, past) > epsilon_at(confirmed[level], offered.sigma, past):
                sigma *= 1.01
        return self._meeting(shown, sigma, lambda: None)

    def exposure(self, level: float, clients: int) -> Past:
        return (Exposure(self._guarantee, level, self._noise * clients / self._clip),)

    def _meeting(self, ceilings: Mapping[float, float], at_least: float, on_step: Callable[[], None]) -> Calibration:
        sigma = self._guarantee.least_sigma(ceilings, at_least=at_least, on_step=on_step)
        epsilons = {level: self._guarantee.epsilon_at(level, sigma) for level in sorted(ceilings)}
        return Calibration(sigma, epsilons, self._guarantee)

    def noise_for(self, calibration: Calibration, clients: int) -> float:
        return calibration.sigma * self._clip / clients

    def fractions(self, examples: Array) -> Array:
        return super().fractions((examples > 0).astype(float))

    def norm_bound(self, training: TrainingSection) -> float:
        return self._clip

    def noised(self, step: Array, draws: Randomness, round_number: int) -> Array:
        return np.asarray(step + self._noise * draws.normal(len(step), "noise", round_number), step.dtype)


def keyed(draws: Randomness, content: bytes) -> Randomness:
    """Draws that are the same for the same `content`, and independent for any other."""
    return Randomness(hashlib.sha256(draws.key + hashlib.sha256(content).digest()).digest())


def privacy_policy(config: Config, noise: float = 0) -> Privacy:
    """`noise` is the deviation that sign-up settled on. Only the rounds need it."""
    return DifferentialPrivacy(config.privacy, config.training.rounds, noise) if config.privacy else Privacy()
