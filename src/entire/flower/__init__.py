"""Real federations on Flower: `serve` in a `ServerApp`, and `add_handlers` on a `ClientApp`."""

from importlib.util import find_spec

import lazy_loader

from entire.core.errors import MissingExtraError

if find_spec("flwr") is None:
    raise MissingExtraError("entire.flower", "flower")

# A node starts a process for each message, and need not load the server.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
