"""Server optimisers. To add one, subclass `ServerOptimiser` and give it a name here."""

from entire.server.optimisers.base import Adam, ServerOptimiser
from entire.server.optimisers.muon import Muon
from entire.server.optimisers.whitened import Whitened

OPTIMISERS = {"sgd": ServerOptimiser, "adam": Adam, "muon": Muon, "whitened": Whitened}
