"""Models as a user would write them. The peers train these same classes."""

import math

from torch import nn
from torch.nn import functional


class Dense(nn.Module):
    """The reference MLP, written by hand."""

    def __init__(self, spec):
        super().__init__()
        self.hidden = nn.Linear(math.prod(spec.input_shape), 50)
        self.output = nn.Linear(50, spec.outputs)

    def forward(self, inputs):
        return self.output(functional.relu(self.hidden(inputs.view(inputs.size(0), -1))))


class Branching(Dense):
    """The same function, with a branch that keeps it off the compiled path."""

    def forward(self, inputs):
        return super().forward(inputs) if len(inputs) else inputs


class LeNet(nn.Sequential):
    """The built-in CNN, for the peers' environment, which does not have entire."""

    def __init__(self, spec):
        super().__init__(
            *(nn.Conv2d(3, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, spec.outputs)),
        )
