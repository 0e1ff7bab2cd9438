import numpy as np
import pytest
from sklearn import metrics

from entire.evaluation.metrics import Units
from entire.evaluation.outputs import assessment_of, evaluate_outputs
from entire.evaluation.predictions import softmax


def test_the_metrics_of_outputs_are_scikit_learns():
    rng = np.random.default_rng(0)
    logits, labels, amounts = rng.normal(size=(50, 2)), rng.integers(0, 2, 50), rng.normal(size=(50, 1))
    found, chances = evaluate_outputs(logits, labels).metrics(Units()), softmax(logits)
    assert found["loss"] == pytest.approx(metrics.log_loss(labels, chances))
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(labels, chances[:, 1]))
    found = evaluate_outputs(logits[:, :1], amounts, units=Units(5, 3)).measured
    assert found["rmse"] == pytest.approx(3 * metrics.root_mean_squared_error(amounts, logits[:, 0]))
    assert evaluate_outputs(np.nan * logits, labels).tally() is None


@pytest.mark.parametrize("task", ["classes", "amounts", "survival"])
@pytest.mark.parametrize("people", [4, 9, 30, 200])
def test_ten_copies_of_each_groups_row_tell_what_one_would(task, people):
    rng = np.random.default_rng(people)
    outputs, rare = rng.normal(size=(people, 2 if task == "classes" else 1)), rng.random(people) < 0.12
    targets = {
        "classes": rare.astype(int),
        "amounts": rng.normal(size=(people, 1)),
        "survival": np.column_stack([rng.random(people), rare]),
    }[task]
    groups = np.tile(np.arange(people), 10)

    def told(result, copies):
        if (tally := (assessment := assessment_of(result, 5, alone=result)).shared) is None:
            return None
        classes, numbers = tally.classes, tally.numbers
        tables = [classes.confusion, classes.scores] if classes else []
        tables += [{place: band.examples for place, band in numbers.bands.items()}] if numbers else []
        cells = [{cell: count / copies for cell, count in table.items()} for table in tables]
        return cells, list(assessment.shared_ranking), assessment.alone is None

    grouped = evaluate_outputs(outputs[groups], targets[groups], groups=groups)
    assert told(grouped, 10) == told(evaluate_outputs(outputs, targets), 1)
    assert (told(grouped, 10) is None) == (people < 5 or (task == "survival" and rare.sum() < 5))
