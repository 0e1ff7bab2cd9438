"""The keys of a node's own configuration that entire reads. The app may have others."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError

from entire.config.data import DataSection, TableFormat
from entire.contracts.market import MAX_COST_EXPONENT
from entire.core.arrays import LARGEST, SMALLEST
from entire.core.errors import InputError
from entire.tables.options import header_key

NodeConfig = Mapping[str, Any]
_Positive = Annotated[float, Field(ge=SMALLEST, le=LARGEST)]
_SAFEGUARDS = ("max_epsilon", "max_delta", "min_count", "operator_key", "receipts")
_LIKENESS = 0.85


class NodeSettingError(InputError):
    """A node's configuration is wrong at `key`. The server may learn the key, and never the value."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key} in this node's --node-config {problem}")
        self.key, self.problem = key, problem


class NodeSettings(TableFormat):
    """A node's price, its limits and its device, and how its table is written."""

    model_config = ConfigDict(extra="ignore")

    cost_per_round: _Positive | None = None
    sensitivity: _Positive | None = None
    cost_exponent: float | None = Field(default=None, ge=1, le=MAX_COST_EXPONENT)
    max_epsilon: float | None = Field(default=None, ge=0)
    max_delta: float | None = Field(default=None, ge=0, lt=1)
    min_count: int = Field(default=DataSection().min_count, ge=1, strict=True)
    device: str = "cpu"
    receipts: str | None = Field(default=None, min_length=1)
    operator_key: str | None = Field(default=None, min_length=1)

    @classmethod
    def of(cls, config: NodeConfig, *, has_table: bool = False) -> "NodeSettings":
        """Unless it `has_table`, keys such as `encoding` are the app's own."""
        of_table = TableFormat.model_fields
        for key in config.keys() - cls.model_fields.keys():
            meant = difflib.get_close_matches(header_key(key), _SAFEGUARDS, 1, _LIKENESS)
            if meant and meant[0] not in config:
                raise NodeSettingError(meant[0], f"seems misspelt as {key!r}, and would guard nothing. Rename it.")
        try:
            return cls.model_validate({key: config[key] for key in config if has_table or key not in of_table})
        except ValidationError as error:
            fault = error.errors()[0]
            raise NodeSettingError(str(fault["loc"][0]), f"is {fault['input']!r:.80}. {fault['msg']}.") from None

    @property
    def cost(self) -> float:
        if self.cost_per_round is None:
            raise NodeSettingError("cost_per_round", "is missing. Add what a round costs you, as cost_per_round=2.")
        return self.cost_per_round

    def allows(self, epsilon: float | None, delta: float | None) -> bool:
        """A figure that is not promised meets no limit."""
        pairs = ((epsilon, self.max_epsilon), (delta, self.max_delta))
        return all(most is None or (figure is not None and figure <= most) for figure, most in pairs)
