import numpy as np
import pytest
import xgboost

from entire.trees.export import xgboost_json
from entire.trees.scorer import Scorer
from forests import LABELS, encoding_of, forests, rows_of


@pytest.mark.parametrize("task", LABELS)
def test_xgboost_gives_the_same_outputs(task):
    forest, columns = forests(task)[-1], rows_of(task, 400, seed=9).inputs
    edges = forest.edges[0][forest.edges[0] < 9]
    columns[: len(edges), 0], columns[-4:, 0] = edges, [np.nan, -1e30, 1e30, forest.shape.steps(0)[0][7]]
    booster = xgboost.Booster(model_file=bytearray(xgboost_json(forest, encoding_of(task)), "utf-8"))
    booster.set_param({"nthread": 1})
    given = np.where((columns == -1) & [False, False, True, False], np.nan, columns)
    matrix = xgboost.DMatrix(given, feature_names=booster.feature_names, feature_types=booster.feature_types, nthread=1)
    ours = Scorer(forest.shape, columns).outputs(forest)
    expected = 100 + 20 * ours if task == "amount" else ours
    assert len(forest.routes.roots) > 10
    np.testing.assert_allclose(booster.predict(matrix, output_margin=True).reshape(ours.shape), expected, 1e-5, 1e-5)
