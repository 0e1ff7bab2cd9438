import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from entire.evaluation.personal import personal_part
from support import blobs


@pytest.mark.parametrize("regression", [False, True])
def test_the_personal_part_of_a_blank_model_is_scikit_learns_penalised_fit(regression):
    inputs, labels = blobs([90])[0].tensors
    targets = labels[:, None].float() if regression else labels
    part = personal_part(np.zeros((90, 1 if regression else 3)), targets.numpy(), inputs=inputs.numpy())

    units = np.append(1, np.full(6, 20**-0.5))  # They turn the tighter prior on slopes into one penalty.
    theirs = Ridge(4, fit_intercept=False) if regression else LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8)
    theirs.fit(np.column_stack([np.ones(90), inputs.numpy()]) * units, labels.numpy())
    np.testing.assert_allclose(part, (theirs.coef_ * units).T.ravel(), atol=1e-3)
