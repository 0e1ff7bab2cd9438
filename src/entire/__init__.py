"""Pay federated-learning clients: honest contracts, an unbiased model and an exact ledger."""

import time

import lazy_loader

__version__ = "0.2.0"
_IMPORTED_AT = time.time()  # A file of entire that changed later may differ from the code that is running.

# The public names are in __init__.pyi. Each is imported on first use, so that most commands never load PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
