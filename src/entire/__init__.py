"""Pay federated-learning clients: honest contracts, an unbiased model and an exact ledger."""

import time

__version__ = "0.2.0"
_IMPORTED_AT = time.time()  # A file of entire that changed later may differ from the code that is running.


def __getattr__(name):
    """The public names are in __init__.pyi. Each is imported on first use, so that most commands never load PyTorch.

    Even the loader waits until then, since the command cannot catch Ctrl-C while this file runs.
    """
    import lazy_loader

    global __getattr__, __dir__, __all__
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
    return __all__ if name == "__all__" else __getattr__(name)


def __dir__():
    return __getattr__("__all__")
