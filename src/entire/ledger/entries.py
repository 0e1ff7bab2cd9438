"""What a ledger can say. These types are the stored format: a field may be added with a default, never changed.

Money is in integer minor units. A client has one index for the whole programme. Lists of equal length are the
columns of a table, which keeps the entries of 100,000 clients small and quick to read.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict

from entire.contracts.agreed import Agreements
from entire.contracts.market import Market
from entire.contracts.menu import Menu
from entire.contracts.money import Terms
from entire.contracts.size_menus import SizeMenus, Split

Origin: TypeAlias = Literal["command", "python", "flower"]
StopReason: TypeAlias = Literal["completed", "budget", "diverged", "converged", "stopped"]
RefusalReason: TypeAlias = Literal["void", "late", "duplicate", "uninvited"]
BaselineKind: TypeAlias = Literal["constant", "alone", "largest", "pooled"]
# Why pay is held: the screen doubts the work, or it waits for a spot check.
Hold: TypeAlias = Literal["doubted", "unchecked"]


class Record(BaseModel):
    """Plain data that never changes."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Entry(Record):
    """One event in a run's life, stored under the name `kind`."""

    kind: ClassVar[str]


@dataclass(frozen=True, slots=True)
class Posted:
    """An entry with its place in the ledger."""

    number: int
    time: datetime
    entry: Entry
    hash: str


class Project(Record):
    """Where a run found its files and modules: as an absolute path, and as seen from the run's folder."""

    absolute: str
    relative: str | None = None


class TensorForm(Record):
    """What two instances of one model agree on, for each tensor."""

    shape: list[int]
    trained: bool


class Opened(Entry):
    """The first entry: what stays the same for the whole programme.

    `encoding` is the content of preprocessing.json. `migrated_from` is the format in which the run began; the
    entries carried over from it have the time at which that file was last written. `nonce` is random, so that no two
    runs have the same first hash.
    """

    kind = "opened"
    origin: Origin
    currency: str | None
    decimals: int
    tensors: dict[str, TensorForm]
    encoding: dict[str, Any] | None = None
    project: Project
    versions: dict[str, str]
    secret_mark: str | None = None
    migrated_from: int | None = None
    nonce: str | None = None


class Items(Record):
    """A menu's levels and rewards."""

    participation: list[float]
    reward: list[float]

    @classmethod
    def of(cls, menu: Menu) -> "Items":
        return cls(participation=menu.participation.tolist(), reward=menu.reward.tolist())


class MenusBySize(Record):
    """The `items` for each size in `examples`, which so many `clients` have."""

    examples: list[float]
    clients: list[int]
    typical: float
    items: list[Items]
    split: Split | None

    @classmethod
    def of(cls, menus: SizeMenus) -> "MenusBySize":
        sizes = {"examples": menus.examples.tolist(), "clients": menus.clients.tolist(), "typical": menus.typical}
        return cls(**sizes, items=list(map(Items.of, menus.menus)), split=menus.split)


class OfferedMenu(Record):
    """A menu by type, a menu file's rows if those were offered, and the ε that was shown for each level.

    `agreements` has the terms of those who were offered no menu. With `by_size`, those menus were shown in its place.
    """

    market: dict[str, Any]
    budget: float
    mechanism: str
    by_type: Items
    on_offer: Items | None = None
    epsilons: list[tuple[float, float]] = []
    agreements: Agreements | None = None
    by_size: MenusBySize | None = None

    @property
    def menu(self) -> Menu:
        levels, rewards, market = self.by_type.participation, self.by_type.reward, Market(**self.market)
        return Menu(levels, rewards, market=market, budget=self.budget, mechanism=self.mechanism)

    @property
    def items(self) -> Menu:
        return Menu(self.on_offer.participation, self.on_offer.reward) if self.on_offer else self.menu

    @property
    def size_menus(self) -> SizeMenus | None:
        if (kept := self.by_size) is None:
            return None
        levels, rewards = np.array([[one.participation, one.reward] for one in kept.items]).swapaxes(0, 1)
        sizes = np.array(kept.examples), np.array(kept.clients), kept.typical
        return SizeMenus(self.menu, *sizes, levels, rewards, kept.split)


class PeriodOpened(Entry):
    """A period's money, rounds, settings and menus. Its budget is `added` plus what earlier periods left.

    `noise` is the deviation of a private step's noise. `modules` has a digest of each of the user's plug-ins.
    `unchecked` says what the screen cannot see in this period. `requested` has the settings that the operator gave,
    from which the next period starts. The first of `menus` is for any client, and the others are re-priced.
    `secret_mark` names the secret, if this period made one. `format` is the one in which the period was opened.
    If each size has a menu, `sizes` points to that of each client who then signed.
    """

    kind = "period opened"
    added: int
    capped: bool
    rounds: int
    settings: dict[str, Any]
    menus: list[OfferedMenu]
    start_metrics: dict[str, float] = {}  # On the test set, before its first round.
    noise: float = 0
    data_digest: str | None = None
    modules: dict[str, str | None] = {}
    unchecked: list[str] = []
    warnings: list[str] = []
    requested: dict[str, Any] | None = None
    secret_mark: str | None = None
    menu_given: bool = False  # It came as an object, and not from the settings.
    format: int = 2
    sizes: list[int] = []
    training_path: str = ""  # Of simulated clients.


class Encoded(Entry):
    """The encoding of a run that was opened without one."""

    kind = "encoded"
    encoding: dict[str, Any]


class Payee(Record):
    """Who a client is on Flower: its key, and the name under which the operator registered it."""

    name: str | None
    public_key: str


class SignedUp(Entry):
    """Who signed what in this period. `picks` point into `terms`. A new client gets the next free index.

    `scale` is confirmation's. `declined` has each such client's number of examples, where that is known.
    `commitments` has the digest of each client's examples, if spot checks or the screen use it. If the period has
    several menus, `shown` points to each client's. The ε in a client's terms covers its earlier periods too.

    It takes no further field, since a private period's draws are keyed by all of them.
    """

    kind = "signed up"
    terms: list[Terms]
    clients: list[str]
    picks: list[int]
    examples: list[int]
    payees: dict[str, Payee] = {}
    declined: dict[str, int | None] = {}
    commitments: dict[str, str] = {}
    scale: float = 1
    shown: list[int] = []
    ceilings: list[float] = []  # The level that was signed for each of `terms`.


class Left(Entry):
    """These clients have left the period. `levels` has the raised level of each other whom their money now buys."""

    kind = "left"
    indexes: list[int]
    levels: dict[int, float] = {}


class Resumed(Entry):
    """A process took an unfinished period up again."""

    kind = "resumed"
    versions: dict[str, str]
    warnings: list[str] = []


class StopAsked(Entry):
    """The operator wants the period to end. No further round is opened."""

    kind = "stop asked"


class Invited(Entry):
    """A round's invitations went out. They void an earlier attempt at the same round."""

    kind = "invited"
    round: int
    attempt: int
    indexes: list[int]


class Unpaid(Record):
    """Invitees that earn nothing, for one reason."""

    outcome: Literal["missed", "rejected"]
    reason: str
    indexes: list[int]


class Refusal(Record):
    """A reply that answered no open invitation."""

    client: str
    reason: RefusalReason


class Verdicts(Record):
    """The screen's findings on a round's updates: who failed, by reason, and on whom it abstained. The rest passed.

    A `flagged` update did not fail, and is only for the operator to look at. Each of `scores` is a column beside the
    round's `delivered`.
    """

    failed: dict[str, list[int]] = {}
    abstained: list[int] = []
    flagged: dict[str, list[int]] = {}
    scores: dict[str, list[float | None]] = {}


class RoundEnded(Entry):
    """A committed round: who delivered, and for what pay. `held` lists those whose pay is not theirs yet."""

    kind = "round ended"
    round: int
    attempt: int
    delivered: list[int]
    pay: list[int]
    held: dict[Hold, list[int]] = {}
    verdicts: Verdicts | None = None
    unpaid: list[Unpaid] = []
    refusals: list[Refusal] = []
    metrics: dict[str, float] = {}
    seconds: float = 0
    stop_reason: StopReason | None = None


class Released(Entry):
    """Held pay that is earned now, or that goes on to wait for a spot check. Without a `period`, it is of any."""

    kind = "released"
    source: Hold
    target: Literal["earned", "unchecked"]
    reason: str
    indexes: list[int]
    amounts: list[int]
    period: int | None = None


class Suspended(Entry):
    """A client is invited no more, and its held pay waits for a ruling."""

    kind = "suspended"
    index: int
    reason: str


class SpotChecked(Entry):
    """A simulation repeated these clients' sampled work. `mismatches` has the rounds that came out otherwise."""

    kind = "spot checked"
    indexes: list[int]
    mismatches: dict[int, list[int]] = {}


class Sampled(Entry):
    """A client's sampled work of a period was written out to be checked. It stands for the rounds `through` this."""

    kind = "sampled"
    index: int
    period: int
    through: int
    checksum: str | None = None  # Of the file, by which an auditor's finding names it.


class Ruling(Entry):
    """The operator's decision on what is held for a client's work in `period`, or else in all periods.

    Nothing else takes money from a client.
    """

    kind = "ruling"
    index: int
    decision: Literal["release", "forfeit"]
    amount: int
    reason: str
    period: int | None = None
    finding: str | None = None  # The auditor's signed word, if the ruling rests on one.


class Payout(Entry):
    """Earned money that was handed to finance. `file` is where its list was to be written.

    The list has so many `decimals`, or else the ledger's.
    """

    kind = "payout"
    payout: int
    indexes: list[int]
    amounts: list[int]
    file: str | None = None
    decimals: int | None = None


class PayoutRedirected(Entry):
    """The latest payout's list never reached its file, and is to be written to this one."""

    kind = "payout redirected"
    payout: int
    file: str


class PayoutWritten(Entry):
    """The latest payout's list reached a file. Until then, no other payout is made."""

    kind = "payout written"
    payout: int


class Curve(Record):
    """Points to draw. `spread` is the deviation around each y."""

    x: list[float]
    y: list[float]
    spread: list[float] = []
    of_class: int | None = None


class Diagnostics(Record):
    """How a model errs. `confusion` has a row for each true class."""

    confusion: list[list[int]] | None = None
    roc: list[Curve] = []
    calibration: Curve | None = None
    residuals: Curve | None = None


class Estimate(Record):
    """A figure, with its 95% interval where there is one."""

    value: float
    low: float | None = None
    high: float | None = None


class ClientScores(Record):
    """The `metric` on a client's held-out `examples`, of the shared model and of one trained on its rows alone.

    A `gain` above 0 favours the shared model. `name` is the one under which a node was registered.
    """

    client: str
    name: str | None = None
    examples: int
    metric: Literal["accuracy", "rmse", "concordance", "loss"]
    shared: Estimate
    alone: Estimate | None = None
    gain: Estimate | None = None
    shared_metrics: dict[str, float] = {}
    alone_metrics: dict[str, float] = {}


class Baseline(Record):
    """Another model's `metrics` on so many held-out `examples`, beside the saved model's on the same ones.

    It is a `constant`, each client's own `alone` on that client's examples, the `largest` client's own, or one trained
    on the `pooled` rows. The `gain` is in the `metric`, and is above 0 if the saved model is the better.
    """

    kind: BaselineKind
    examples: int
    metric: Literal["loss", "rmse", "concordance"]
    gain: Estimate
    metrics: dict[str, float]
    model_metrics: dict[str, float]


class ColumnUse(Record):
    """The `rise` in held-out loss when a column's values are shuffled among the rows."""

    column: str
    rise: Estimate


class ClientValue(Record):
    """The rise in held-out loss without a client, and the clients that are `alike` as far as those rows can tell.

    It is `explained` unless its labels seem unrelated to the model's predictions. Then its rows do not count.
    """

    client: str
    value: Estimate
    alike: list[str] = []
    explained: bool = True


class Valuation(Record):
    """The clients from the highest value down, and then the unexplained, as scored on so many held-out `examples`.

    The model has the `loss` there. Retrained ones are means of so many `repeats`.
    """

    method: Literal["estimated", "retrained"]
    examples: int
    clients: list[ClientValue]
    loss: float | None = None
    repeats: int = 1


class Valued(Entry):
    """A closed period's values, which a simulation worked out later. They replace any that it had."""

    kind = "valued"
    valuation: Valuation


class PeriodClosed(Entry):
    """A period's end, with the saved model's metrics.

    They are `measured_at_clients` if the server had no test set. `best_round` gave the model, if one was selected.
    `personal` has each client's own part of the model. A table has `baselines`, and `columns` in falling order.
    """

    kind = "period closed"
    stop_reason: StopReason
    metrics: dict[str, float]
    measured_at_clients: bool = False
    best_round: int | None = None
    diagnostics: Diagnostics | None = None
    by_client: list[ClientScores] = []
    personal: dict[str, list[float]] = {}
    baselines: list[Baseline] = []
    columns: list[ColumnUse] = []
    valuation: Valuation | None = None


KINDS = {entry.kind: entry for entry in Entry.__subclasses__()}
