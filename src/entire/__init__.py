"""Pay federated-learning clients: honest contracts, an unbiased model and an exact ledger."""

import time

__version__ = "0.2.0"
_IMPORTED_AT = time.time()  # A file of entire that changed later may differ from the code that is running.

# Each public name is imported on first use, so that the command can catch Ctrl-C before anything slow loads.
_MODULE_OF = {
    "Aggregator": "entire.aggregation.aggregators",
    "EntireError": "entire.errors",
    "Market": "entire.contracts.market",
    "Menu": "entire.contracts.menu",
    "Result": "entire.accounts.result",
    "Schedule": "entire.aggregation.schedules",
    "ServerOptimiser": "entire.aggregation.optimisers",
    "Statement": "entire.accounts.statement",
    "audit": "entire.contracts.audit",
    "convergence_bound": "entire.contracts.bound",
    "design": "entire.contracts.mechanisms",
    "load": "entire.runs.reloading",
    "pay": "entire.runs.paying",
    "replay": "entire.learning.replay",
    "statement": "entire.accounts.extracts",
    "stop": "entire.runs.stopping",
    "train": "entire.runs.doors.python",
    "verify": "entire.accounts.verification",
}

TYPE_CHECKING = False  # Type checkers know the name, and `typing` is slow to import.
if TYPE_CHECKING:  # The table again, in the only form that they read. A test holds the two equal.
    from entire.accounts.extracts import statement as statement
    from entire.accounts.result import Result as Result
    from entire.accounts.statement import Statement as Statement
    from entire.accounts.verification import verify as verify
    from entire.aggregation.aggregators import Aggregator as Aggregator
    from entire.aggregation.optimisers import ServerOptimiser as ServerOptimiser
    from entire.aggregation.schedules import Schedule as Schedule
    from entire.contracts.audit import audit as audit
    from entire.contracts.bound import convergence_bound as convergence_bound
    from entire.contracts.market import Market as Market
    from entire.contracts.mechanisms import design as design
    from entire.contracts.menu import Menu as Menu
    from entire.errors import EntireError as EntireError
    from entire.learning.replay import replay as replay
    from entire.runs.doors.python import train as train
    from entire.runs.paying import pay as pay
    from entire.runs.reloading import load as load
    from entire.runs.stopping import stop as stop
else:
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        import importlib

        if name not in _MODULE_OF:
            raise AttributeError(f"module 'entire' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
