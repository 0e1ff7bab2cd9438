"""Every setting, with its default and its limits."""

import math
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from entire.contracts.market import MAX_CLIENTS, Market
from entire.errors import suggestion
from entire.home import given_path
from entire.settings.data import DataSection, TableFormat
from entire.settings.section import Positive, Section, Share
from entire.settings.training import MAX_ROUNDS, PARTS, ModelSection, TrainingSection

MAX_SIMULATED_CLIENTS = 1_000_000
_MOST_DELTA, _DELTAS = 0.1, 100
CHEATS = ("noise", "zero", "replay", "echo", "scale", "flip", "copy", "lazy", "random-labels")


class MarketSection(Section):
    """What the server believes about its clients' costs."""

    clients: int = Field(default=100, ge=1, le=MAX_CLIENTS)
    costs: list[Positive] = [float(cost) for cost in range(1, 11)]
    costs_per: Literal["run", "round"] = "run"
    shares: list[Share] | None = None
    importance: list[Positive] | None = None
    sensitivity: Positive = 1.0
    cost_exponent: float = 1.0


class ContractsSection(Section):
    """The budget, and how the menu is made and paid."""

    mechanism: str = "optimal"
    options: dict[str, Any] = {}
    menu: str | None = None
    terms: str | None = None
    menu_format: TableFormat = TableFormat()
    budget: Positive = 100.0
    budget_rule: Literal["hard", "expected"] = "hard"
    overrun_risk: float = Field(default=0.01, ge=1e-100, lt=0.5)
    min_participation: Share = 0.0
    currency: str | None = Field(default=None, max_length=20)
    currency_decimals: int = Field(default=6, ge=0, le=18)
    reprice: bool = False


class PeriodSection(Section):
    """Which period of a programme is meant, and the new money of one after the first."""

    number: int = Field(default=1, ge=1)
    top_up: float | None = Field(default=None, ge=0)


class PopulationSection(Section):
    """The true costs and habits of simulated clients."""

    types: Literal["balanced", "sampled", "by-label"] = "balanced"
    costs: list[Positive] | dict[str, Positive] | None = None
    cost_factor: Positive = 1.0
    availability: Share | list[Share] | dict[str, Share] = 1.0
    outage_rounds: int = Field(default=1, ge=1, le=MAX_ROUNDS)
    cheats: dict[str, Share] = {}
    faked_share: Share = 1.0
    absent: list[str] = []

    @field_validator("cheats")
    @classmethod
    def _known_cheats(cls, cheats: dict[str, float]) -> dict[str, float]:
        for kind in cheats.keys() - set(CHEATS):
            advice = suggestion(kind, CHEATS).removesuffix(".")
            raise PydanticCustomError("cheat", "There is no cheat {kind}. {advice}", {"kind": kind, "advice": advice})
        if math.fsum(cheats.values()) > 1 + 1e-9:
            raise PydanticCustomError("cheat", "The shares should add up to at most 1")
        return cheats


class ScreeningSection(Section):
    """How updates are checked for real work."""

    enabled: bool = True
    spot_checks: int = Field(default=0, ge=0, le=100)
    hold_until_checked: bool = True

    @property
    def holds_all_pay(self) -> bool:
        return self.spot_checks > 0 and self.hold_until_checked


class PrivacySection(Section):
    """The guarantee of differential privacy that every client gets."""

    epsilon: float = Field(ge=0.01, le=100)
    delta: float = Field(default=1e-5, ge=1e-12, le=_MOST_DELTA)
    clip: Positive = 1.0
    insecure_repeatable: bool = False
    max_epsilon: Positive | None = None
    max_delta: float | None = Field(default=None, gt=0, le=_MOST_DELTA)

    @field_validator("max_delta")
    @classmethod
    def _covers_one_period(cls, most: float | None, info: ValidationInfo) -> float | None:
        if most is not None and most < info.data.get("delta", 0):
            raise PydanticCustomError("delta", "It should be at least privacy.delta, which one period takes")
        return most

    @property
    def delta_limit(self) -> float:
        """For all of a client's periods together."""
        return self.max_delta or min(float(Decimal(str(self.delta)) * _DELTAS), _MOST_DELTA)


class FederationSection(Section):
    """Who may join on Flower, how long the server waits, and which key signs the receipts."""

    signup_seconds: float = Field(default=600, gt=0, le=30 * 86400)
    round_seconds: float = Field(default=300, gt=0, le=30 * 86400)
    round_every: float = Field(default=0, ge=0, le=366 * 86400)
    signing_key: str | None = None
    max_examples: int | None = Field(default=None, ge=1)
    allow_unauthenticated: bool = False
    pad_private_rounds: bool = True


class Config(Section):
    """All settings, as they were requested."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    market: MarketSection = MarketSection()
    contracts: ContractsSection = ContractsSection()
    period: PeriodSection = PeriodSection()
    population: PopulationSection = PopulationSection()
    data: DataSection = DataSection()
    model: ModelSection = ModelSection()
    training: TrainingSection = TrainingSection()
    screening: ScreeningSection = ScreeningSection()
    privacy: PrivacySection | None = None
    federation: FederationSection = FederationSection()
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def folder(self) -> Path:
        """Where paths and users' modules are found."""
        return self._folder

    def locate(self, path: str) -> Path:
        return self._folder / given_path(path)

    @property
    def own_key(self) -> Path | None:
        return self.locate(self.federation.signing_key) if self.federation.signing_key else None

    @property
    def plugins(self) -> dict[str, str]:
        """The settings that name the user's own code, as `my_module:name`."""
        named = {"contracts.mechanism": self.contracts.mechanism, "model.name": self.model.name}
        named |= {f"training.{key}": getattr(self.training, key) for key in PARTS}
        return {key: name for key, name in named.items() if isinstance(name, str) and ":" in name and name[0] != "<"}

    @property
    def cost_unit(self) -> int:
        """What turns a configured cost into a cost for the whole run."""
        return self.training.rounds if self.market.costs_per == "round" else 1

    @property
    def clients_asked(self) -> int:
        return max(1, self.market.clients - len(set(self.population.absent)))

    def build_market(self) -> Market:
        market = self.market
        return Market(
            [cost * self.cost_unit for cost in market.costs],
            self.clients_asked,
            shares=market.shares,
            importance=market.importance,
            sensitivity=market.sensitivity,
            cost_exponent=market.cost_exponent,
        )
