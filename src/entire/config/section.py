"""What all sections of the settings share, and what is known about each key."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

Positive = Annotated[float, Field(gt=0, le=1e30)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Changes: TypeAlias = Literal["on resuming", "between periods", "never"]


class Applies(Flag):
    """Facts about a job. A setting has a bearing on the job if all those that it needs hold."""

    ALWAYS = 0
    SIMULATED = auto()
    REAL = auto()
    DESIGNED_MENU = auto()  # The caller gave no `Menu`.
    NAMED_DATA = auto()  # The settings name the data and the model, which did not come as objects.
    BUILT_IN_DATA = auto()
    OWN_FILES = auto()
    TABLE = auto()
    DEALT = auto()  # The clients are made up, and not named by the data.


@dataclass(frozen=True)
class Traits:
    """Where a setting applies, when it may change, whether it names files, and its keyword in `entire.train`.

    A `keyword` of True is the key's own name.
    """

    applies: Applies = Applies.ALWAYS
    changes: Changes = "between periods"
    is_path: bool = False
    keyword: str | bool = False

    @classmethod
    def of(cls, field: FieldInfo) -> "Traits":
        return next((note for note in field.metadata if isinstance(note, cls)), cls())


def setting(
    default: Any,
    description: str,
    *,
    applies: Applies = Applies.ALWAYS,
    changes: Changes = "between periods",
    is_path: bool = False,
    keyword: str | bool = False,
    **limits: Any,
) -> Any:
    """A section's field. The manual's reference is generated from `description`, and `limits` are pydantic's."""
    field = Field(default, description=description, **limits)
    field.metadata.append(Traits(applies, changes, is_path, keyword))
    return field


class Section(BaseModel):
    """A group of settings, which refuses unknown keys and never changes."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise PydanticCustomError("truth", "It should not be true or false")
        return value
