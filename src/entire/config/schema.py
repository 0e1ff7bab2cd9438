"""Every setting, with its default and its limits."""

import math
import re
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import PrivateAttr, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

from entire.config.data import DataSection, TableFormat
from entire.config.section import Applies, Positive, Section, Share, Traits, setting
from entire.config.training import MAX_ROUNDS, PARTS, ModelSection, TrainingSection
from entire.core.errors import InputError, suggestion
from entire.core.files import given_path

MAX_CLIENTS, MAX_SIMULATED_CLIENTS = 1_000_000_000, 1_000_000
_MOST_DELTA, _DELTAS = 0.1, 100
_ADDRESS: dict[str, Any] = {"applies": Applies.REAL, "changes": "on resuming"}
CHEATS = ("noise", "zero", "replay", "echo", "scale", "flip", "copy", "lazy", "random-labels")


class MarketSection(Section):
    """What the server believes about its clients' costs."""

    clients: int = setting(100, "If the data names its clients, the default is their number.", ge=1, le=MAX_CLIENTS)
    costs: list[Positive] = setting([float(cost) for cost in range(1, 11)], "One for each type; 1 to 10 by default.")
    costs_per: Literal["run", "round"] = setting("run", "What a cost is for.")
    shares: list[Share] | None = setting(None, "The chance of each type; equal by default.")
    importance: list[Positive] | None = setting(None, "How much each type's noise matters; 1 by default.")
    sensitivity: Positive = setting(1.0, "The weight that clients give to rewards.")
    cost_exponent: float = setting(1.0, "How cost grows with the level, from 1 to 10.")
    size_exponent: Share = setting(0.0, "A client's cost grows as its size to this power, from 0 to 1.")


class ContractsSection(Section):
    """The budget, and how the menu is made and paid."""

    mechanism: str = setting("optimal", 'A mechanism\'s name, or `"my_module:name"`.')
    options: dict[str, Any] = setting({}, "Keywords for your own mechanism.")
    menu: str | None = setting(None, "A menu file to offer in place of the mechanism's.", is_path=True)
    terms: str | None = setting(None, "A file of terms agreed by name.", is_path=True, keyword=True)
    sizes: str | None = setting(None, "A file of the sizes that you vouch for.", applies=Applies.REAL, is_path=True)
    menu_format: TableFormat = setting(TableFormat(), "How those files are written, with the keys of `[data]`.")
    by_size: bool = setting(True, "Each client's menu is made for its vouched size.", keyword=True)
    budget: Positive = setting(100.0, "For the first period.")
    budget_rule: Literal["hard", "expected"] = setting("hard", "Whether pay may exceed the budget.", keyword=True)
    overrun_risk: float = setting(0.01, "The chance that the cap ends the run early.", keyword=True, ge=1e-100, lt=0.5)
    min_participation: Share = setting(0.0, "A floor on `optimal`'s levels, before confirmation.")
    currency: str | None = setting(None, "Its code or name.", changes="never", keyword=True, max_length=20)
    currency_decimals: int = setting(6, "The places of the books.", changes="never", keyword=True, ge=0, le=18)
    reprice: bool = setting(False, "Designs later menus from what clients picked.", keyword=True)


class PeriodSection(Section):
    """Which period of a programme is meant. `entire extend` sets it from its options."""

    number: int = setting(1, "The period to run or to resume.", keyword="period", ge=1)
    top_up: float | None = setting(None, "The new money of a period after the first.", keyword=True, ge=0)


class PopulationSection(Section):
    """The true costs and habits of simulated clients. A list is in the order of their names, and a table by name."""

    types: Literal["balanced", "sampled", "by-label"] = setting(
        "balanced", "Types match the shares, are drawn, or rise with a client's mean label.", applies=Applies.NAMED_DATA
    )
    costs: list[Positive] | dict[str, Positive] | None = setting(None, "True costs, in place of `types`.")
    cost_factor: Positive = setting(1.0, "Multiplies every true cost.", applies=Applies.NAMED_DATA)
    availability: Share | list[Share] | dict[str, Share] = setting(1.0, "The chance of delivering.", keyword=True)
    outage_rounds: int = setting(1, "How long a client stays up or down.", keyword=True, ge=1, le=MAX_ROUNDS)
    cheats: dict[str, Share] = setting({}, "The shares that cheat, by kind: `{ noise = 0.1 }`.", keyword=True)
    faked_share: Share = setting(1.0, "The share of its rounds that a cheat fakes.", keyword=True)
    absent: list[str] = setting([], "Clients that have data and stay away from this period.")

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

    enabled: bool = setting(True, "Whether the screen judges updates.")
    spot_checks: int = setting(0, "How many of each client's updates are kept to be repeated.", ge=0, le=100)
    hold_until_checked: bool = setting(True, "With spot checks, all pay is held until the check has matched.")
    auditor_key: str | None = setting(
        None, "The auditor's public key, as the line `ssh-ed25519 ...`.", applies=Applies.REAL, pattern="^ssh-ed25519 "
    )

    @property
    def holds_all_pay(self) -> bool:
        return self.spot_checks > 0 and self.hold_until_checked


class PrivacySection(Section):
    """The guarantee of differential privacy that every client gets."""

    epsilon: float = setting(..., "For the worst-off client, over one period.", ge=0.01, le=100)
    delta: float = setting(1e-5, "Keep it well below 1 / clients.", changes="never", ge=1e-12, le=_MOST_DELTA)
    clip: Positive = setting(1.0, "The bound on an update's norm.")
    insecure_repeatable: bool = setting(False, "Draws from the seed, which voids the guarantee.", changes="never")
    max_epsilon: Positive | None = setting(None, "The limit on a client's ε over all periods.")
    max_delta: float | None = setting(None, "The same for δ; by default 100 × `delta`.", gt=0, le=_MOST_DELTA)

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

    address: str | None = setting(None, 'Where partners reach `entire serve`, as `"host:port"`.', **_ADDRESS)
    listen: str | None = setting(None, "Where it listens, if that differs, as behind NAT.", **_ADDRESS)
    shares_model: bool = setting(True, "Whether partners get the final model.", applies=Applies.REAL)
    leave_seconds: Positive = setting(
        3600, "A node that is offline for so long has left the period.", applies=Applies.REAL, changes="on resuming"
    )
    signup_seconds: float = setting(
        600, "How long to wait for `market.clients` nodes.", applies=Applies.REAL, gt=0, le=30 * 86400
    )
    round_seconds: float = setting(
        300, "The deadline for every reply.", applies=Applies.REAL, changes="on resuming", gt=0, le=30 * 86400
    )
    round_every: float = setting(
        0, "The least seconds between two rounds' starts.", changes="on resuming", keyword=True, ge=0, le=366 * 86400
    )
    signing_key: str | None = setting(None, "Your own Ed25519 key for receipts.", changes="on resuming")
    max_examples: int | None = setting(None, "The most examples that a node counts for.", applies=Applies.REAL, ge=1)
    allow_unauthenticated: bool = setting(False, "Admits nodes that have no registered name.", applies=Applies.REAL)
    pad_private_rounds: bool = setting(True, "Under `[privacy]`, all rounds take the same time.", applies=Applies.REAL)

    @field_validator("address", "listen")
    @classmethod
    def _names_a_host_and_a_port(cls, address: str | None) -> str | None:
        if address is not None and not host_and_port(address):
            raise PydanticCustomError("address", 'It should be a host and a port, as "fl.example.org:8443" is')
        return address


def host_and_port(address: str) -> tuple[str, int] | None:
    found = re.fullmatch(r"(?:([A-Za-z0-9.-]+)|\[([0-9A-Fa-f:]+)\]):([0-9]{1,5})", address)
    return (found[1] or found[2], int(found[3])) if found and 0 < int(found[3]) < 2**16 else None


class Config(Section):
    """All settings, as they were requested."""

    seed: int = setting(0, "Decides every draw of a simulation.", changes="never", keyword=True, ge=0, lt=2**63)
    market: MarketSection = setting(MarketSection(), "", applies=Applies.DESIGNED_MENU)
    contracts: ContractsSection = ContractsSection()
    period: PeriodSection = PeriodSection()
    population: PopulationSection = setting(PopulationSection(), "", applies=Applies.SIMULATED)
    data: DataSection = DataSection()
    model: ModelSection = ModelSection()
    training: TrainingSection = TrainingSection()
    screening: ScreeningSection = setting(ScreeningSection(), "", keyword=True)
    privacy: PrivacySection | None = setting(None, "", keyword=True)
    federation: FederationSection = FederationSection()
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    def model_post_init(self, context: Any) -> None:
        """The context of a validation is the project's folder."""
        self._folder = context or self._folder

    @property
    def folder(self) -> Path:
        """Where paths and users' modules are found."""
        return self._folder

    def locate(self, path: str) -> Path:
        return self._folder / given_path(path)

    def refuse_if_private(self, setting: str, source: str, remedy: str = "Remove the key.") -> None:
        """For a setting that lets something of the clients' rows shape the model, besides their updates."""
        if self.privacy:
            raise InputError(f"{setting} voids [privacy]: {source} would shape the model without noise. {remedy}")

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


def traits_by_key(section: type[Section] = Config) -> dict[str, Traits]:
    """Of every section and key, by its dotted name. A key applies only where its section does."""
    found = {}
    for name, field in section.model_fields.items():
        found[name] = own = Traits.of(field)
        for key, inner in traits_by_key(kind).items() if (kind := section_of(field)) else ():
            found[f"{name}.{key}"] = replace(inner, applies=inner.applies | own.applies)
    return found


def section_of(field: FieldInfo) -> type[Section] | None:
    kind = (get_args(field.annotation) or (field.annotation,))[0]
    return kind if isinstance(kind, type) and issubclass(kind, Section) else None


TRAITS = traits_by_key()
KEYS = [key for key in TRAITS if not any(other.startswith(f"{key}.") for other in TRAITS)]
MOVABLE = [key for key in KEYS if TRAITS[key].changes == "on resuming"]
FIXED = [key for key in KEYS if TRAITS[key].changes == "never"]
PATHS = [key for key in KEYS if TRAITS[key].is_path]
