"""A trained model with its encoding, which predicts from raw rows."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import softmax

from entire.config.schema import Config
from entire.core.arrays import Array
from entire.core.errors import InputError, suggestion
from entire.core.files import given_path, write_whole
from entire.core.text import listed
from entire.data.arrays import read_npz
from entire.data.tabular.cells import as_numbers, in_one_spelling
from entire.data.tabular.encoding import Encoding, Preprocessing
from entire.data.tabular.new_rows import encode_array, encode_table
from entire.learning.family import Predictor
from entire.tables.options import TableOptions
from entire.tables.reader import read_rows, table_of_frame
from entire.tables.table import Table

if TYPE_CHECKING:
    from torch import Tensor

Rows: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Array | Tensor"


@dataclass(frozen=True)
class Predictions:
    """The predicted columns, the table that they are for if there was one, and what its owner should know."""

    columns: pd.DataFrame
    table: Table | None
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """What `entire.load` gives. `encoding` is the content of preprocessing.json."""

    _predictor: Predictor = field(repr=False)
    encoding: dict[str, Any] | None
    _config: Config = field(repr=False)
    _personal: Mapping[str, Array] = field(repr=False)
    _scores_classes: bool = field(repr=False)
    _two_classes: bool = field(default=False, repr=False)
    _gives_risks: bool = field(default=False, repr=False)
    _owner: str | None = field(default=None, repr=False)  # The partner at whose home it lies, if it has a part.

    @property
    def model(self) -> Any:
        """For a network, the PyTorch module."""
        return self._predictor.model

    def to_xgboost(self, path: str | os.PathLike[str]) -> None:
        """Write boosted trees as a JSON file that `xgboost.Booster(model_file=path)` loads."""
        content, told = xgboost_file(self)
        for warning in told:
            warnings.warn(warning, stacklevel=2)
        write_whole(given_path(path), content)

    def features(self, table: "str | os.PathLike[str] | pd.DataFrame") -> pd.DataFrame:
        """The table's rows as the exported model takes them: numbers with NaN for a gap, and categories."""
        if "features" not in (self.encoding or {}):
            raise InputError("This model was not trained on a table.")
        encoding = Preprocessing.model_validate(self.encoding)
        read = _table(table, replace(self._config.data.options(""), prefix=None))
        columns = encode_table(read, encoding, gaps_expected=True).inputs.T
        return pd.DataFrame(dict(map(_feature, encoding.features, columns)))

    def predict(self, table: Rows, *, client: str | None = None) -> pd.DataFrame:
        """One row for each of `table`, in order: `prediction` and each `probability_<class>`, or else `risk`.

        `table` is a file or a DataFrame; or an array, for a model of arrays or images. A personalised model predicts
        for `client`, or else for the client that each row's own column names.
        """
        made = predictions(self, table, client, {})
        for warning in made.warnings:
            warnings.warn(warning, stacklevel=2)
        return made.columns.set_axis(table.index) if isinstance(table, pd.DataFrame) else made.columns


def xgboost_file(trained: TrainedModel) -> tuple[bytes, list[str]]:
    """With warnings."""
    told = ["The file has the shared model, without the partners' personal parts."] if trained._personal else []
    return trained._predictor.xgboost_json().encode(), told


def predictions(trained: TrainedModel, rows: Rows, client: str | None, options: Mapping[str, Any]) -> Predictions:
    """A file is read as the run's own were, but for `options`, which are fields of `TableOptions`."""
    config, notes = trained._config, trained.encoding or {}
    if (client := trained._owner if client is None else client) is not None:
        _check_client(trained, client := str(client))
    if "features" in notes:
        table = _table(rows, replace(config.data.options(""), prefix=None, **options))
        encoding = Preprocessing.model_validate(notes)
        gaps_expected = config.data.fills or any(feature.missing for feature in encoding.features)
        encoded = encode_table(table, encoding, gaps_expected=gaps_expected)
        inputs, told = trained._predictor.inputs(encoded.inputs), encoded.warnings
    else:
        table, told = None, []
        inputs = encode_array(_array(rows), notes, keep_integers=trained.encoding is None or ":" in config.model.name)
    outputs = trained._predictor.outputs(inputs)
    if trained._personal:
        told += _add_personal_parts(trained, inputs, outputs, table, client)
    if trained._gives_risks or "time" in notes.get("label", {}):
        return Predictions(pd.DataFrame({"risk": outputs[:, 0]}), table, told)
    if trained._two_classes and outputs.shape[1] == 1:  # One logit, as for BCEWithLogitsLoss.
        outputs = np.hstack([np.zeros_like(outputs), outputs])
    return Predictions(_columns(outputs, notes.get("label", {}), scores=trained._scores_classes), table, told)


def _feature(feature: Encoding, column: Array) -> tuple[str, Any]:
    if feature.categories is None:
        return feature.plain_name, column
    return feature.plain_name, pd.Categorical.from_codes(column.astype(int), pd.Index(feature.categories))


def _table(rows: Rows, options: TableOptions) -> Table:
    if isinstance(rows, pd.DataFrame):
        return table_of_frame(rows, TableOptions(decimal=options.decimal))
    if not isinstance(rows, str | os.PathLike) or Path(rows).suffix.lower() == ".npz":
        raise InputError("This model was trained on a table. Give a CSV, .xlsx or Parquet file, or a DataFrame.")
    return read_rows(given_path(rows), options, columns_in_place=True)


def _array(rows: Rows) -> Array:
    from torch import Tensor  # Only a network is trained on arrays.

    from entire.torch.copies import as_array

    if isinstance(rows, Tensor | np.ndarray):
        return as_array(rows) if isinstance(rows, Tensor) else rows
    if isinstance(rows, str | os.PathLike) and Path(rows).suffix.lower() == ".npz":
        arrays = read_npz(given_path(rows))
        if "x" in arrays:
            return arrays["x"]
    raise InputError("This model was trained on arrays, not on a table. Give an array, or an .npz file that has 'x'.")


def _check_client(trained: TrainedModel, client: str) -> None:
    if not trained._personal:
        kept = trained._config.training.personalise
        reason = "its personal parts stayed with the clients" if kept else "training.personalise was off"
        raise InputError(f"This model is the same for every client, since {reason}. Name no client.")
    if client not in trained._personal:
        advice = suggestion(client, list(trained._personal)[:50])
        raise InputError(f"The model has no personal part for {client!r}. {advice}")


def _add_personal_parts(
    trained: TrainedModel, inputs: Array, outputs: Array, table: Table | None, client: str | None
) -> list[str]:
    personal, setting, shifts = trained._personal, trained._config.data.client, trained._predictor.shifts
    if client is not None:
        outputs += shifts(personal[client], inputs, outputs.shape[1])
        return []
    if table is None or not setting or not (column := table.find([setting])):
        return [f"No client is named, so no personal part is used. Name one of: {listed(list(personal))}."]
    places, owners = pd.factorize(table.text(column, empty_allowed=True))
    # A DataFrame may hold the client 007 as 7, or 7 as 7.0.
    parts = dict(zip(in_one_spelling(list(personal)), personal.values(), strict=True)) | dict(personal)
    names = [name if name in parts else same for name, same in zip(owners, in_one_spelling(list(owners)), strict=True)]
    for place, name in enumerate(names):
        if name in parts:
            outputs[places == place] += shifts(parts[name], inputs[places == place], outputs.shape[1])
    unknown = [repr(name) for name in names if name not in parts]
    return [f"The model has no personal part for {listed(unknown)}. Their rows get the shared one."] if unknown else []


def _columns(outputs: Array, label: Mapping[str, Any], *, scores: bool) -> pd.DataFrame:
    if outputs.shape[1] == 1:
        return pd.DataFrame({"prediction": outputs[:, 0] * label.get("deviation", 1) + label.get("mean", 0)})
    if not scores:
        return pd.DataFrame(outputs).add_prefix("prediction_")
    names = label.get("categories") or list(map(str, range(outputs.shape[1])))
    columns = pd.DataFrame(softmax(outputs, axis=1), columns=[f"probability_{name}" for name in names])
    columns.insert(0, "prediction", _classes(names)[outputs.argmax(axis=1)])
    return columns


def _classes(names: list[str]) -> Array:
    """Numbers and truth values as such, so that predictions compare equal to a DataFrame's labels."""
    numbers = as_numbers(names)
    if set(names) == {"False", "True"}:
        return np.asarray(np.array(names) == "True")
    if np.isnan(numbers).any() or in_one_spelling(names) != names:
        return np.array(names, dtype=object)
    return numbers if (numbers % 1).any() or np.abs(numbers).max() > 2**53 else numbers.astype(np.int64)
