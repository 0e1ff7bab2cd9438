"""Start a run: write the ledger's first entries, once its first period is signed."""

import platform
import secrets
from importlib import metadata
from pathlib import Path

from entire.aggregation.global_model import initial_state
from entire.runs.checking import needs_secret
from entire.runs.frozen import keep_frozen
from entire.runs.job import Door, Job
from entire.runs.model_plan import model_plan
from entire.runs.project import describe_project
from entire.runs.signing import Signing
from entire.store import entries
from entire.store.folder import locked, refuse_if_used
from entire.store.ledger import create_ledger
from entire.store.secret import create_secret


def start(job: Job, signing: Signing, door: Door, out: Path) -> list[str]:
    """Returns the run's warnings."""
    config, network = job.config, job.network
    with locked(out):
        refuse_if_used(out)
        opened = entries.Opened(
            origin=door.origin,
            currency=config.contracts.currency,
            decimals=config.contracts.currency_decimals,
            tensors={name: entries.TensorForm.model_validate(form) for name, form in network.forms().items()},
            encoding=job.encoding,
            project=describe_project(config.folder, out),
            versions=versions(),
            secret_mark=create_secret(out) if needs_secret(job, config) else None,
            nonce=secrets.token_hex(16),
        )
        state = initial_state(signing.weights) | keep_frozen(network, out) | model_plan(network)
        create_ledger(out, [opened, signing.period, signing.signed], state)
    return signing.period.warnings


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("entire-fl", "torch", "numpy", "scipy")}
    return {"python": platform.python_version()} | libraries
