"""What a partner is asked to approve: the plan and the prices. An invitation brings both, signed."""

import json
from datetime import datetime
from importlib.util import decode_source
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from entire.config.resolved import TableTask
from entire.config.schema import Config, ScreeningSection, host_and_port
from entire.config.section import Positive, Share
from entire.config.training import LocalSection
from entire.core.errors import InputError
from entire.core.plugins import digest_of, sources_of
from entire.learning.choice import BUILT_IN_MODELS, for_a_table
from entire.ledger import signatures
from entire.ledger.books import Books

if TYPE_CHECKING:
    from entire.server.offer import Listing

ENROL_ROUTE, LEAVE_ROUTE = "/entire/enrol", "/entire/leave"
_SIZE_MARGIN = 0.75  # Where cost follows size: a partner may turn out so much smaller, against the typical one.
_PURPOSE = "entire invitation 1"
_Module = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*(/[A-Za-z_]\w*)*\.py$", max_length=200)]


class Told(BaseModel):
    """From the other side. What this release does not know, it could not show to its owner, and so refuses."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Basis(Told):
    """What a level and a reward mean in this run."""

    rounds: int = Field(ge=1)
    currency: str | None = None
    sensitivity: Positive
    cost_exponent: float = Field(ge=1, le=10)


class Prices(Told):
    """A menu, as one node sees it. Each `epsilon` and the `delta` cover the node's earlier periods too.

    It is `by_size` if each size has another. Sizes are settled at sign-up, which may change an item's level. Its
    price then stays above the one that its `least_reward` gives.
    """

    basis: Basis
    participation: list[Share] = Field(min_length=1)
    reward: list[float]
    epsilon: list[float | None]
    delta: float | None = None
    by_size: bool = False
    least_reward: list[float] | None = None

    @model_validator(mode="after")
    def _has_whole_items(self) -> Self:
        if (
            not len(self.participation)
            == len(self.reward)
            == len(self.epsilon)
            == len(self.least_reward or self.reward)
        ):
            raise ValueError("an item lacks a figure")
        return self

    @classmethod
    def of(cls, config: Config, listing: "Listing") -> "Prices":
        from entire.server.privacy.policy import privacy_policy  # `entire status` need not wait for the server's code.

        market, levels = config.market, listing.items.participation.tolist()
        promised = listing.epsilons if privacy_policy(config).secret_draws else ()  # Removable noise promises nothing.
        return Prices(
            basis=Basis(
                rounds=config.training.rounds,
                currency=config.contracts.currency,
                sensitivity=market.sensitivity,
                cost_exponent=market.cost_exponent,
            ),
            participation=levels,
            reward=listing.items.reward.tolist(),
            epsilon=list(promised) or [None] * len(levels),
            delta=listing.delta if promised else None,
            by_size=listing.examples is not None,
            least_reward=(listing.least and [least * _SIZE_MARGIN**market.size_exponent for least in listing.least])
            or None,
        )


class Plan(Told):
    """All that decides what runs on a node and what leaves it.

    `table` has an encoding only if the operator fixed one. `code` has the source of a model of her own, by file.
    """

    table: TableTask
    local: LocalSection
    screening: ScreeningSection
    private: bool
    shares_model: bool
    code: dict[_Module, str] = Field(default={}, max_length=200)

    @model_validator(mode="after")
    def _brings_its_code(self) -> Self:
        module = self.table.model.partition(":")[0].replace(".", "/")
        if self.table.model not in BUILT_IN_MODELS and not {f"{module}.py", f"{module}/__init__.py"} & self.code.keys():
            raise ValueError(f"the model {self.table.model!r:.80} is neither built in nor sent as source")
        return self

    @classmethod
    def of(cls, config: Config, books: Books | None = None) -> "Plan":
        from entire.data.tabular.encoding import read_preprocessing

        config, _ = for_a_table(config, books)
        name, given = config.model.name, config.data.preprocessing
        if config.data.label is None:
            raise InputError("Partners train on their own tables, which needs data.label. Name the column to predict.")
        if given is None:
            config.refuse_if_private("A table without data.preprocessing", "the means and categories of partners' rows")
        encoding = read_preprocessing(config.locate(given)).model_dump(exclude_none=True) if given else None
        code = sources_of(name, config.folder) if ":" in name else {}
        try:
            return cls(
                table=TableTask.of(config, encoding),
                local=config.training.asked,
                screening=config.screening,
                private=config.privacy is not None,
                shares_model=config.federation.shares_model,
                code={file: decode_source(text) for file, text in code.items()},
            )
        except ValidationError:
            raise InputError(
                f"model.name = {name!r} must be one of {', '.join(BUILT_IN_MODELS)}, or a function in a module beside "
                "the configuration, so that partners can read its source."
            ) from None

    @property
    def code_digest(self) -> str | None:
        return digest_of({name: text.encode() for name, text in self.code.items()}) if self.code else None


class Proposal(Told):
    """A plan at some prices. `deadline` is a round's, and `encoding` that of the earlier periods, if there were any."""

    plan: Plan
    prices: Prices
    deadline: Positive
    encoding: dict[str, Any] | None = None


class Enrolment(Told):
    """A node's first request: its invitation's token, the digest of that file's signature, and its own key."""

    token: str
    invitation: str
    public_key: str


class Farewell(Told):
    """A node's word that it leaves, with its signature of `farewell`."""

    public_key: str
    signature: str


def farewell(certificate: str) -> bytes:
    """It names the server, so that one operator cannot make a partner leave another."""
    return f"entire farewell 1\n{certificate}".encode()


class Invitation(Told):
    """All that a partner needs to join. `certificate` and `key` are the server's, for TLS and for signing."""

    name: str
    address: str
    expires: datetime
    token: str
    certificate: str
    proposal: Proposal
    key: str = ""
    signature: str = ""

    def signed_by(self, key: Ed25519PrivateKey) -> "Invitation":
        fields = self.model_dump(mode="json", exclude={"key", "signature"})
        return Invitation.model_validate(signatures.signed(fields, key, _PURPOSE))

    def text(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=1) + "\n"

    @classmethod
    def read(cls, path: Path) -> "Invitation":
        try:
            invitation = cls.model_validate(signatures.read_signed(path, _PURPOSE, "invitation"))
        except ValidationError as error:
            raise InputError(
                f"The invitation {path} is refused: {error.errors()[0]['msg']:.200}. If the operator has a newer "
                "entire, upgrade."
            ) from None
        if not host_and_port(invitation.address) or invitation.expires.tzinfo is None:
            raise InputError(f"The invitation {path} has no valid address or date. Ask for another.")
        return invitation
