"""What the server and its nodes say to each other: checked JSON and safetensors, never a pickle."""

import secrets
import string
from collections.abc import Mapping
from typing import Literal, TypeVar

import numpy as np
import safetensors.numpy
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, ConfigDict, Field

from entire.config.resolved import LocalTraining, TableTask
from entire.config.training import LocalSection
from entire.core.arrays import Array
from entire.evaluation.assessment import Request
from entire.flower.plan import Basis, Plan, Prices

MENU, NOTICE, TRAIN = "entire_menu", "entire_notice", "entire"
SURVEY, ASSESS, VALUE, OUTCOME = "entire_survey", "entire_assess", "entire_value", "entire_outcome"
MAX_EXAMPLES = 10**12
NOTHING = "{}"
# Both sides must have the same. Raise it with any change to a message.
VERSION = 3


class Versioned(BaseModel):
    """The one field that is read before the rest."""

    version: int = Field(default=VERSION, ge=1, le=10**6, strict=True)


class Call(Versioned):
    """A message that a node needs its job for. With `table`, the job is to train on the node's own table."""

    table: TableTask | None = None


class Work(BaseModel):
    """What a node would sign up to do, in words and as far as it is settled before sign-up.

    `tensors` is a digest of the model's names and shapes, and `frozen` of the values that are never sent.
    """

    model_config = ConfigDict(extra="forbid")
    description: list[str]
    local: LocalSection
    deadline: float
    tensors: str
    frozen: str | None


class MenuMessage(Call, Prices):
    """The menu. With `commit`, whoever signs gives a digest of its examples. `entire serve` sends its `plan` too."""

    plan: Plan | None = None
    deadline: float | None = None
    work: Work | None = None
    commit: bool = False
    spot_checks: int = 0


class Choice(Versioned):
    """A node's answer to the menu. `item` is None if it declines, and `unable` says if it had no choice.

    `setting` is the key of its configuration that is at fault.
    """

    item: int | None = Field(default=None, ge=0, strict=True)
    examples: int | None = Field(default=None, ge=1, le=MAX_EXAMPLES, strict=True)
    own_loop: bool = False
    commitment: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    unable: Literal["version", "tensors", "frozen", "rehearsal", "setting", "approval"] | None = None
    setting: str | None = Field(default=None, pattern="^[a-z_]{1,30}$")


class Acknowledgement(Versioned):
    """A node's answer to a notice or an invitation, with whether it holds the frozen weights that were named.

    It `assesses` if it has held-out examples.
    """

    has_frozen: bool = False
    assesses: bool = False


class Confirmed(BaseModel):
    """A node's final terms."""

    basis: Basis
    participation: float
    reward: float
    price: float
    epsilon: float | None = None
    delta: float | None = None


class Standing(BaseModel):
    """A node's account, as a signed receipt has it.

    `event` is "confirmed", "invited", "committed", "suspended", "left" or "settled". `earned` and `held` are exact.
    `verdict` is the screen's on the node's last update, which was for the round `judged`.
    """

    event: str
    terms: Confirmed | None = None
    earned: str
    round: int | None = None
    held: str
    status: str
    judged: int | None = None
    verdict: str | None = None
    reason: str | None = None


class Notice(Versioned):
    """A signed `receipt`, or else the `refusal` that turns a node away. `frozen` is the digest of weights to hold."""

    receipt: str | None = None
    refusal: str | None = None
    frozen: str | None = None


class Task(Call):
    """An invitation to train. Frozen weights come with it only for a node that lacks them.

    With spot checks, `checked_on` has the digest and the number of the examples that the node signed with.
    """

    notice: Notice
    local: LocalTraining
    seed: int
    checked_on: tuple[str, int] | None = None


class Question(Call):
    """A request to judge the model that comes with it, or for the sums that tell a client's value to it."""

    request: Request
    frozen: str | None


class Outcome(Call):
    """A period's end: the last receipt and, if the node is to get it, the model's file with its `personal` part.

    `request` says how the node may score the model for itself.
    """

    notice: Notice
    request: Request
    personal: list[float] | None = None


Body = TypeVar("Body", bound=BaseModel)


def pack(body: BaseModel | None, **arrays: Mapping[str, Array]) -> RecordDict:
    text = body.model_dump_json() if body else NOTHING
    # Flower files objects by their content, and a node that foresees one can spoil it for everybody.
    salt = "".join(secrets.choice(string.ascii_letters) for _ in range(20))
    content = RecordDict({"body": ConfigRecord({"json": text, "salt": salt})})
    # Flower makes two signed requests for each array, so all that trains goes as one.
    for group, named in arrays.items():
        if named:
            content[group] = ArrayRecord({name: as_sent(array) for name, array in named.items()})
    return content


def body_of(content: RecordDict, kind: type[Body]) -> Body:
    return kind.model_validate_json(text_of(content))


def text_of(content: RecordDict) -> str:
    return str(content.config_records["body"]["json"])


def as_sent(array: Array) -> FlowerArray:
    content = safetensors.numpy.save({"array": np.asarray(array, order="C")})
    return FlowerArray(str(array.dtype), array.shape, "safetensors", content)


def arrays_of(content: RecordDict, group: str) -> dict[str, Array]:
    """Whatever an array says of its own format, it is read as safetensors."""
    sent = content.array_records.get(group, ArrayRecord())
    return {name: safetensors.numpy.load(array.data)["array"] for name, array in sent.items()}


def version_of(content: RecordDict) -> int:
    """It is 0 for a message that names none."""
    told = body_of(content, Versioned)
    return told.version if "version" in told.model_fields_set else 0
