from .contracts.audit import audit as audit
from .contracts.convergence import convergence_bound as convergence_bound
from .contracts.market import Market as Market
from .contracts.mechanisms import design as design
from .contracts.menu import Menu as Menu
from .core.errors import EntireError as EntireError
from .inference.loading import load as load
from .ledger.extracts import statement as statement
from .ledger.result import Result as Result
from .ledger.statement import Statement as Statement
from .ledger.status import status as status
from .ledger.verification import verify as verify
from .runs.builders.configured import run as run
from .runs.builders.python import train as train
from .runs.payouts import pay as pay
from .runs.replay import replay as replay
from .runs.stopping import stop as stop
from .runs.valuing import value as value
from .server.aggregators import Aggregator as Aggregator
from .server.optimisers.base import ServerOptimiser as ServerOptimiser
from .server.schedules import Schedule as Schedule
from .studies.comparison import compare as compare
from .torch.losses import cox_loss as cox_loss

__version__: str
_IMPORTED_AT: float
