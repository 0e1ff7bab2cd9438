"""What the server asks of a client about a trained model, and what the client answers."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from entire.config.data import DataSection
from entire.config.resolved import LocalTraining
from entire.config.section import BelowOne, Positive, Share
from entire.evaluation.differences import Rise
from entire.evaluation.tally import Checked, Magnitude, Tally

MOST_ROUNDS_ALONE = 200
Ranking: TypeAlias = dict[Literal["auroc", "average_precision"], Share]


class Alone(Checked):
    """How a client trains the model on its own rows: as a federation of one. It names no code but the product's."""

    optimiser: str = Field(pattern="^[a-z_]{1,40}$")
    rounds: int = Field(ge=1, le=MOST_ROUNDS_ALONE)
    server_learning_rate: Positive
    server_momentum: BelowOne
    server_decay: Share
    seed: int = Field(ge=0)
    ridge: Magnitude = 0.0


class Request(Checked):
    """Without `evaluate`, it asks for the client's intercept and nothing else. A node may raise `min_count`.

    With `slopes`, a personal part has those too. With `columns`, the client finds out which of its table's matter.
    """

    local: LocalTraining
    min_count: int = Field(default=DataSection().min_count, ge=1)
    evaluate: bool = True
    slopes: bool = False
    columns: bool = False
    alone: Alone | None = None


class Assessment(Checked):
    """A client's findings on its held-out examples, for the `shared` model and for the one that it trained `alone`.

    `gain_squares` sums the squared difference between the two in each example's score: 1 or 0 for a class, the
    squared error, or the influence on the concordance. `intercept` is the client's personal part, which `shared`
    includes and `bare` does not. A ranking has the exact figures that a tally's bins would only approach.
    `loss_gain` is the rise in loss from `shared` to `alone`, and `columns` has the rise when each is shuffled.
    """

    shared: Tally | None = None
    bare: Tally | None = None
    alone: Tally | None = None
    shared_ranking: Ranking = {}
    alone_ranking: Ranking = {}
    gain_squares: Magnitude = 0.0
    loss_gain: Rise | None = None
    columns: list[Rise] = Field(default=[], max_length=10_000)
    intercept: list[Annotated[float, Field(ge=-1e30, le=1e30)]] | None = Field(None, min_length=1, max_length=100_000)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        shared = self.shared
        for other in filter(None, (self.bare, self.alone)):
            if not (shared and (shared.examples, shared.task) == (other.examples, other.task)):
                raise ValueError("the models were not evaluated on the same examples")
        return self
