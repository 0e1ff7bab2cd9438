"""The sections `[model]` and `[training]`."""

import math
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, field_validator, model_validator
from pydantic_core import PydanticCustomError

from entire.config.section import Applies, BelowOne, Positive, Section, Share, setting

MAX_ROUNDS = 1_000_000


def part_name(part: object) -> str | None:
    """How a part is stored. Angle brackets mark an object from Python, which cannot be made again from its name."""
    if part is None or isinstance(part, str):
        return part
    named: Any = part if hasattr(part, "__qualname__") else type(part)
    return f"<{named.__module__}:{named.__qualname__}>"


# A schedule, an aggregator or a server optimiser: a built-in name, "my_module:name", or the object itself.
Part = Annotated[object, PlainSerializer(part_name, when_used="json")]
PARTS = ("schedule", "aggregator", "server_optimiser")


class ModelSection(Section):
    """The model that a configuration trains."""

    name: str = setting(
        "mlp",
        'On a table, `"trees"`. Also `"linear"`, `"cnn"` or `"my_module:make_model"`.',
        applies=Applies.NAMED_DATA,
        changes="never",
    )
    start: str | None = setting(None, "A file or folder of first weights.", changes="never", keyword=True, min_length=1)


class LocalSection(Section):
    """The keys of `[training]` that clients are sent. One that is added here reaches every trainer and node."""

    local_epochs: int = setting(2, "Passes over a client's examples in a round.", ge=1, le=1000)
    batch_size: int = setting(30, "Examples in a local step.", ge=1, le=10_000_000)
    learning_rate: Positive | None = setting(None, "Of the local steps.")
    local_optimiser: Literal["sgd", "adamw"] = setting("sgd", "`finetune` has AdamW, made afresh for each update.")
    personalise: bool = setting(False, "Gives each client an intercept of its own.")

    def steps(self, examples: int) -> int:
        return self.local_epochs * math.ceil(examples / self.batch_size)


class TrainingSection(LocalSection):
    """How the model is trained. The recipe fills most keys that have no default."""

    recipe: Literal["tuned", "paper", "finetune"] = setting(
        "tuned", "Fills the keys that have no default.", changes="never"
    )
    rounds: int = setting(200, "Of one period.", ge=1, le=MAX_ROUNDS)
    equalise_steps: bool | None = setting(None, "Gives every client the same rate × steps.")
    schedule: Part = setting(None, '`"independent"`, `"systematic"`, `"spread"`, `"rota"` or your own.')
    aggregator: Part = setting(None, '`"unbiased"`, `"average"`, `"memory"`, `"drift"`, `"kinds"` or your own.')
    server_optimiser: Part = setting(None, '`"sgd"`, `"adam"`, `"muon"`, `"whitened"` or your own.', changes="never")
    server_learning_rate: Positive | None = setting(None, "Multiplies the optimiser's direction.")
    server_momentum: BelowOne | None = setting(None, "The decay of the steps' running mean.")
    server_decay: Share | None = setting(None, "The last share of the rounds, over which the rate falls to 0.")
    model_average: BelowOne = setting(0.0, "The decay of a running average of the model, which is then saved.")
    max_update_norm: Positive | None = setting(None, "Longer updates are scaled down to it, which biases the step.")
    availability_floor: float = setting(0.2, "Bounds the correction for dropouts. 1 turns it off.", ge=0.001, le=1)
    forget_after: int = setting(5, "A stored update is dropped after so many misses in a row.", ge=1)
    max_state_gb: Positive = setting(20.0, "The most disk for stored updates and sampled work.")
    evaluate_every: int | None = setting(None, "Rounds between evaluations; by default a twentieth.", ge=1)
    patience: int | None = setting(None, "Stops after so many evaluations with no better score.", ge=1, le=MAX_ROUNDS)
    select_by: str | None = setting(
        None, "The metric to choose the model by: the loss, if only `patience` is set.", min_length=1, max_length=200
    )
    workers: int | None = setting(
        None,
        "Clients that train at once: one a core, but one with `local_train`, `finetune` or a GPU.",
        applies=Applies.SIMULATED,
        changes="on resuming",
        ge=1,
        le=256,
    )
    device: str = setting(
        "cpu", 'Or `"cuda"`, or `"cuda:1"`.', changes="on resuming", pattern=r"^(cpu|cuda(:(0|[1-9][0-9]?))?)$"
    )

    @model_validator(mode="before")
    @classmethod
    def _with_the_recipes_optimiser(cls, given: Any) -> Any:
        """Nodes are told of it before they sign, so it cannot wait for the recipe's other choices."""
        fine_tunes = isinstance(given, dict) and given.get("recipe") == "finetune"
        return {"local_optimiser": "adamw"} | given if fine_tunes else given

    @field_validator("server_optimiser")
    @classmethod
    def _is_still_there(cls, given: object) -> object:
        if isinstance(given, str) and given == "shrinkage":
            raise PydanticCustomError(
                "gone", "Boosted trees have replaced it. Remove the key; for a new run with trees, model.name too"
            )
        return given

    @property
    def asked(self) -> LocalSection:
        """What clients are told before sign-up."""
        return LocalSection(**self.model_dump(include=set(LocalSection.model_fields)))

    @property
    def selects(self) -> bool:
        """Whether the run keeps its best model by validation examples, and not its last."""
        return self.patience is not None or self.select_by is not None
