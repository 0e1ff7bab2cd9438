import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn
from torch.utils.data import TensorDataset

from entire.config.resolved import LocalTraining
from entire.torch.network import Network
from entire.torch.objective import Objective
from entire.torch.personal import personal_part
from support import blobs


@pytest.mark.parametrize("regression", [False, True])
def test_the_personal_part_of_a_blank_model_is_scikit_learns_penalised_fit(regression):
    inputs, labels = blobs([90])[0].tensors
    model = nn.Linear(6, 1 if regression else 3)
    nn.utils.vector_to_parameters(torch.zeros(21), model.parameters())
    dataset = TensorDataset(inputs, labels[:, None].float() if regression else labels)
    local = LocalTraining(local_epochs=1, learning_rate=0.1, personalise=True, reports_fit=True)
    part = personal_part(
        Objective(Network(model, torch.device("cpu")), torch.nn.functional.cross_entropy), dataset, local, slopes=True
    )

    units = np.append(1, np.full(6, 20**-0.5))  # They turn the tighter prior on slopes into one penalty.
    theirs = Ridge(4, fit_intercept=False) if regression else LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8)
    theirs.fit(np.column_stack([np.ones(90), inputs.numpy()]) * units, labels.numpy())
    np.testing.assert_allclose(part, (theirs.coef_ * units).T.ravel(), atol=1e-3)
