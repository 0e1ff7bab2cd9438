from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import entire
from entire.trees.export import xgboost_json
from entire.trees.scorer import Scorer
from forests import LABELS, encoding_of, forests, rows_of
from hospitals import patients


@pytest.mark.parametrize("task", LABELS)
def test_xgboost_gives_the_same_outputs(task):
    forest, columns = forests(task)[-1], rows_of(task, 400, seed=9).inputs
    edges = forest.edges[0][forest.edges[0] < 9]
    columns[: len(edges), 0], columns[-4:, 0] = edges, [np.nan, -1e30, 1e30, forest.shape.steps(0)[0][7]]
    booster = xgboost.Booster(model_file=bytearray(xgboost_json(forest, encoding_of(task)), "utf-8"))
    booster.set_param({"nthread": 1})
    given = np.where((columns == -1) & [False, False, True, False], np.nan, columns)
    matrix = xgboost.DMatrix(given, feature_names=booster.feature_names, feature_types=booster.feature_types, nthread=1)
    ours = Scorer(columns).outputs(forest)
    expected = 100 + 20 * ours if task == "amount" else ours
    assert len(forest.nodes) > 10
    np.testing.assert_allclose(booster.predict(matrix, output_margin=True).reshape(ours.shape), expected, 1e-5, 1e-5)


def test_the_manuals_code_serves_a_clean_table_as_predict_does(cli):
    patients(200, 0).replace(-9, np.nan).to_csv("rows.csv", index=False)
    patients(30, 1).replace(-9, np.nan).to_csv("new.csv", index=False)
    job = {"data__file": "rows.csv", "data__label": "grade", "data__label_threshold": 0, "market__clients": 2}
    assert cli("run", "--out", "run", **job, training__rounds=12, contracts__budget=20).code == 0
    assert cli("export", "run", "--out", "model.json").code == 0
    manual = (Path(__file__).parents[2] / "docs/trees.md").read_text()
    exec(manual.partition("```python")[2].partition("```")[0], names := {})
    expected = entire.load("run").predict(pd.read_csv("new.csv")).probability_1
    np.testing.assert_allclose(names["predictions"], expected, atol=1e-5)
