"""A node's decision on a menu: it rehearses the work, and then picks what suits its cost."""

import json
import logging

import numpy as np

from entire.config.resolved import LocalTraining
from entire.config.training import LocalSection
from entire.contracts.choice import STAYS_OUT, Envelope
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.data.commitments import commitment
from entire.data.examples import AnyDataset, packed, size
from entire.flower import messages
from entire.flower.messages import frozen_digest, tensors_digest
from entire.flower.node.job import NodeJob
from entire.flower.node.receipts import check_keeping
from entire.flower.node.settings import NodeConfig, NodeSettingError, NodeSettings
from entire.flower.plan import Prices
from entire.torch.losses import Loss
from entire.torch.network import Network, device_named
from entire.torch.own_loop import OwnLoop
from entire.torch.preflight.client_trial import LocalWork, Rehearsal

_log = logging.getLogger("flwr.entire")
_GENTLE_RATE = 1e-4  # The run's own is chosen after sign-up.


def decide(menu: messages.MenuMessage, job: NodeJob) -> messages.Choice:
    try:
        return _decided(menu, job, checked_settings(job))
    except NodeSettingError as error:
        _log.error("entire: declined, since %s", error)
        return messages.Choice(unable="setting", setting=error.key)


def would_sign(menu: messages.MenuMessage, job: NodeJob) -> bool:
    """By the prices alone."""
    return pick(menu, checked_settings(job)) != STAYS_OUT


def checked_settings(job: NodeJob) -> NodeSettings:
    """With the files and the device that they name."""
    settings = NodeSettings.of(job.config, has_table=job.app.data is None)
    check_keeping(job.config)
    try:
        device_named(settings.device)
    except (RuntimeError, InputError):
        raise NodeSettingError(
            "device", f'is {settings.device!r}, which is not here. Use "cpu", or a CUDA device that PyTorch finds.'
        ) from None
    if job.app.data is None and not given_path(str(job.config.get("data", ""))).is_file():
        given = f"is {job.config['data']!r}, which is no file" if "data" in job.config else "is missing"
        raise NodeSettingError("data", f'{given}. Name your table, as data="/path/to/table.csv".')
    return settings


def _decided(menu: messages.MenuMessage, job: NodeJob, settings: NodeSettings) -> messages.Choice:
    """It rehearses before it looks at the prices, so that the owner of a node without a cost learns its time."""
    work, own_loop = menu.work, job.app.own_loop
    for line in work.description if work else ():
        _log.info("entire: the work: %s", json.dumps(line, ensure_ascii=not line.isprintable()))
    try:
        if work and tensors_digest(job.network) != work.tensors:
            _log.error("entire: declined, since this node's model has other tensors than the server's.")
            return messages.Choice(unable="tensors")
        if work and frozen_digest(job.network) != work.frozen:
            _log.error("entire: declined, since this node's frozen weights differ from the server's. Load the same.")
            return messages.Choice(unable="frozen")
        job.refuse_too_few_examples()
        for note in job.notes:
            _log.warning("entire: %r", note)
        digest = commitment(job.dataset, checked=menu.spot_checks > 0) if menu.commit else None
        seconds = seconds_a_round(job.network, job.dataset, job.loss, own_loop, work.local if work else LocalSection())
    except Exception:
        _log.exception("entire: declined, since a rehearsal of the work failed.")
        return messages.Choice(unable="rehearsal")
    _log.info("entire: a round's training takes about %.3g seconds here, on %d examples.", seconds, size(job.dataset))
    if work and seconds > work.deadline:
        _log.warning("entire: that is over the deadline of %g seconds, and a late round is not paid.", work.deadline)
    item = pick(menu, settings)
    if item == STAYS_OUT:
        _log.info("entire: declined the menu, since no item covers this node's cost within its limits on ε and δ.")
        return messages.Choice()
    if menu.spot_checks and digest:
        job.note_signed_rows(digest)
        _log.info(
            "entire: this run has spot checks. Add examples if you like, but keep these: their digest is %s.", digest
        )
    return messages.Choice(item=item, examples=size(job.dataset), own_loop=own_loop is not None, commitment=digest)


def accepts(terms: messages.Confirmed, config: NodeConfig) -> bool:
    levels, rewards = [terms.participation], [terms.reward]
    menu = Prices(basis=terms.basis, participation=levels, reward=rewards, epsilon=[terms.epsilon], delta=terms.delta)
    return pick(menu, NodeSettings.of(config)) != STAYS_OUT


def pick(menu: Prices, settings: NodeSettings) -> int:
    basis, allowed = menu.basis, np.array([settings.allows(epsilon, menu.delta) for epsilon in menu.epsilon])
    tastes = settings.sensitivity or basis.sensitivity, settings.cost_exponent or basis.cost_exponent
    envelope = Envelope(np.array(menu.participation) * allowed, np.array(menu.reward) * allowed, *tastes)
    return int(envelope.choose(np.array([settings.cost * basis.rounds]))[0])


def seconds_a_round(
    network: Network, dataset: AnyDataset, loss: Loss, own_loop: OwnLoop | None, asked: LocalSection
) -> float:
    """From one step, or from one epoch of a loop of the node's own. `network` serves for this message alone."""
    rate = asked.learning_rate or _GENTLE_RATE
    local = LocalTraining.model_validate(asked.model_dump() | {"local_epochs": 1, "learning_rate": rate})
    work = LocalWork({"this node": packed([dataset])[0]}, loss, own_loop)
    rehearsed = Rehearsal(network, network, work, local, alone=True).run()
    for warning in rehearsed.warnings:
        _log.warning("entire: %s", warning)
    return rehearsed.seconds * (asked.local_epochs if own_loop else asked.steps(size(dataset)))
