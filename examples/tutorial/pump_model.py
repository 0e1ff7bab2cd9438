from torch import nn


def make_model(spec):
    return nn.Sequential(nn.Linear(spec.input_shape[0], 16), nn.ReLU(), nn.Linear(16, spec.outputs))
