"""How a model did on some examples, as counts and sums that can be added up. No example is in them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from entire.core.arrays import Array

MOST_CLASSES, MOST_RANKED_CLASSES = 1000, 100
BINS, _WIDEST_LOG_ODDS = 200, 10
FURTHEST_BAND = 1000

Count = Annotated[int, Field(ge=1, le=10**12)]
Sum = Annotated[float, Field(ge=-1e100, le=1e100)]
Magnitude = Annotated[float, Field(ge=0, le=1e100)]
BandPlace = Annotated[int, Field(ge=-FURTHEST_BAND, le=FURTHEST_BAND)]


class Checked(BaseModel):
    """Plain data that may come from a stranger."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Classes(Checked):
    """How many examples were predicted `right`, and counts of examples by cell. Empty cells are left out.

    A cell of `confusion` is true class × `classes` + predicted class. It has all examples or, if a cell is rare, none.
    One of `scores` is (class × 2 + whether it is the true one) × `BINS` + the bin of its probability, and they may
    lack some examples. A cell in `spreads` pools rare bins: its examples lie about so many bins to either side.
    """

    classes: int = Field(ge=2, le=MOST_CLASSES)
    right: int = Field(ge=0)
    confusion: dict[int, Count] = {}
    scores: dict[int, Count] = {}
    spreads: dict[int, Annotated[int, Field(ge=1, le=BINS)]] = {}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        ranked = self.classes if self.classes <= MOST_RANKED_CLASSES else 0
        for cells, count in ((self.confusion, self.classes**2), (self.scores, ranked * 2 * BINS)):
            if cells and not 0 <= min(cells) <= max(cells) < count:
                raise ValueError("a cell lies outside its table")
        if self.confusion and self.matrix().trace() != self.right:
            raise ValueError("the confusion counts have another number of right predictions")
        if self.scores:
            sides = _dense(self.scores, (self.classes, 2, BINS)).sum(axis=2)
            true = self.matrix().sum(axis=1) if self.confusion else sides[:, 1]
            if not np.array_equal(sides, np.column_stack([true.sum() - true, true])):
                raise ValueError("the classes' scores and the confusion counts are not of the same examples")
        return self

    def matrix(self) -> Array:
        return _dense(self.confusion, (self.classes, self.classes)).astype(np.int64)

    def histograms(self) -> Array:
        """By (class, whether it is the true one, bin)."""
        return _dense(self.spread_out(), (self.classes, 2, BINS))

    def spread_out(self) -> dict[int, float]:
        """The scores, with each pooled cell shared evenly among its bins."""
        cells = defaultdict[int, float](float)
        for cell, count in self.scores.items():
            reach, first = self.spreads.get(cell, 0), cell - cell % BINS
            bins = range(max(first, cell - reach), min(first + BINS, cell + reach + 1))
            for one in bins:
                cells[one] += count / len(bins)
        return cells


class Band(Checked):
    """Sums over the examples whose predictions are close together. A residual is the label less the prediction."""

    examples: Count
    predictions: Sum
    residuals: Sum
    squares: Magnitude


class Numbers(Checked):
    """Sums of the residuals' absolute values and fourth powers, of the labels' squares, and by band."""

    absolutes: Magnitude
    fourths: Magnitude
    label_squares: Magnitude
    bands: dict[BandPlace, Band] = Field(min_length=1)

    @property
    def squares(self) -> float:
        return sum(band.squares for band in self.bands.values())


class Events(Checked):
    """Among examples whose risks are close together: how many there were, and how many Cox's model expects.

    It expects `by_risk` with the examples' risks, and `by_time` if all risks were equal.
    """

    seen: Count
    by_risk: Magnitude
    by_time: Magnitude


class Pairs(Checked):
    """The pairs whose order of events is known, those that the risks order so, and their share's variance."""

    comparable: float = Field(ge=1, le=1e24)
    concordant: Magnitude
    variance: Magnitude
    bands: dict[BandPlace, Events] = {}


class Tally(Checked):
    """`loss` is a sum. A model that predicts no class, number or risk has nothing else."""

    examples: Count
    loss: Sum
    classes: Classes | None = None
    numbers: Numbers | None = None
    pairs: Pairs | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        classes, numbers = self.classes, self.numbers
        if self.pairs and (classes or numbers or not self.pairs.concordant <= self.pairs.comparable < self.examples**2):
            raise ValueError("the pairs are not those of the examples")
        if numbers and (classes or sum(band.examples for band in numbers.bands.values()) != self.examples):
            raise ValueError("the bands do not add up to the number of examples")
        if classes and not (
            max(classes.right, sum(classes.scores.values()) // classes.classes) <= self.examples
            and sum(classes.confusion.values()) in (0, self.examples)
        ):
            raise ValueError("the counts do not add up to the number of examples")
        return self

    @property
    def task(self) -> int:
        """The number of classes, 1 for a regression, −1 for survival, or else 0. Tallies of one task can be merged."""
        return self.classes.classes if self.classes else -1 if self.pairs else int(self.numbers is not None)


def merged(tallies: Sequence[Tally]) -> Tally:
    """It is not checked again, since a sum may pass the bounds of its terms."""
    classes = [tally.classes for tally in tallies if tally.classes]
    numbers = [tally.numbers for tally in tallies if tally.numbers]
    pairs = [tally.pairs for tally in tallies if tally.pairs]
    return Tally.model_construct(
        examples=sum(tally.examples for tally in tallies),
        loss=sum(tally.loss for tally in tallies),
        classes=_merged_classes(classes) if classes else None,
        numbers=_merged_numbers(numbers) if numbers else None,
        pairs=_merged_pairs(pairs) if pairs else None,
    )


def _merged_classes(parts: Sequence[Classes]) -> Classes:
    return Classes.model_construct(
        classes=parts[0].classes,
        right=sum(part.right for part in parts),
        confusion=_added(part.confusion for part in parts) if all(part.confusion for part in parts) else {},
        scores=_added(part.spread_out() for part in parts),
    )


def _merged_numbers(parts: Sequence[Numbers]) -> Numbers:
    return Numbers.model_construct(
        absolutes=sum(part.absolutes for part in parts),
        fourths=sum(part.fourths for part in parts),
        label_squares=sum(part.label_squares for part in parts),
        bands=_merged_bands(Band, parts),
    )


def _merged_bands(kind: type[Checked], parts: Sequence[Numbers] | Sequence[Pairs]) -> dict[int, Any]:
    sums: dict[int, Counter[str]] = {}
    for place, band in (item for part in parts for item in part.bands.items()):
        sums.setdefault(place, Counter()).update(dict(band))
    return {place: kind.model_construct(None, **own) for place, own in sums.items()}


def _merged_pairs(parts: Sequence[Pairs]) -> Pairs:
    comparable = sum(part.comparable for part in parts)
    return Pairs.model_construct(
        comparable=comparable,
        concordant=sum(part.concordant for part in parts),
        variance=sum(part.variance * (part.comparable / comparable) ** 2 for part in parts),
        bands=_merged_bands(Events, parts),
    )


def _added(tables: Iterable[Mapping[int, float]]) -> dict[int, Any]:
    total = Counter[int]()
    for table in tables:
        total.update(table)
    return dict(total)


def _dense(cells: Mapping[int, float], shape: tuple[int, ...]) -> Array:
    table = np.zeros(shape)
    table.flat[list(cells)] = list(cells.values())
    return table


def bins_of(chances: Array) -> Array:
    """They are even in the log odds, so that rare classes are told apart as finely as common ones."""
    with np.errstate(divide="ignore"):
        log_odds = np.log(chances) - np.log1p(-chances)
    return np.asarray(np.floor((log_odds / _WIDEST_LOG_ODDS + 1) * BINS / 2).clip(0, BINS - 1).astype(np.int64))


def bin_chances() -> Array:
    """The probability in the middle of each bin."""
    return np.asarray(1 / (1 + np.exp(-_WIDEST_LOG_ODDS * (2 * (np.arange(BINS) + 0.5) / BINS - 1))))
