"""Pay federated-learning clients: honest contracts, an unbiased model and an exact ledger."""

import time

__version__ = "0.2.0"
_IMPORTED_AT = time.time()  # A file of entire that changed later may differ from the code that is running.


def __getattr__(name):
    """The public names are in __init__.pyi. Each is imported on first use, so that most commands never load PyTorch.

    Even the loader waits until then, since the command cannot catch Ctrl-C while this file runs.
    """
    import lazy_loader

    find, _, names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=find, __all__=names)
    return names if name == "__all__" else find(name)


def __dir__():
    return globals().get("__all__") or __getattr__("__all__")
