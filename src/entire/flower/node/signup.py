"""A node's decision on a menu: it rehearses the work, and then picks what suits its cost."""

import json
import logging

import numpy as np

from entire.config.training import LocalSection
from entire.contracts.choice import STAYS_OUT, Envelope
from entire.core.errors import InputError
from entire.core.files import given_path
from entire.flower import messages
from entire.flower.node.job import NodeJob
from entire.flower.node.receipts import check_keeping
from entire.flower.node.settings import NodeConfig, NodeSettingError, NodeSettings
from entire.flower.plan import Prices

_log = logging.getLogger("flwr.entire")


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
        job.family.check_device(settings.device)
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
        if work and job.worker.tensors_digest() != work.tensors:
            _log.error("entire: declined, since this node's model has other tensors than the server's.")
            return messages.Choice(unable="tensors")
        if work and job.worker.frozen_digest() != work.frozen:
            _log.error("entire: declined, since this node's frozen weights differ from the server's. Load the same.")
            return messages.Choice(unable="frozen")
        job.refuse_too_few_examples()
        for note in job.notes:
            _log.warning("entire: %r", note)
        digest = job.worker.commitment(checked=menu.spot_checks > 0) if menu.commit else None
        seconds, warnings = job.worker.rehearse(work.local if work else LocalSection())
    except Exception:
        _log.exception("entire: declined, since a rehearsal of the work failed.")
        return messages.Choice(unable="rehearsal")
    for warning in warnings:
        _log.warning("entire: %s", warning)
    examples = job.worker.count()
    _log.info("entire: a round's training takes about %.3g seconds here, on %d examples.", seconds, examples)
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
    return messages.Choice(item=item, examples=examples, own_loop=own_loop is not None, commitment=digest)


def accepts(terms: messages.Confirmed, config: NodeConfig) -> bool:
    levels, rewards = [terms.participation], [terms.reward]
    menu = Prices(basis=terms.basis, participation=levels, reward=rewards, epsilon=[terms.epsilon], delta=terms.delta)
    return pick(menu, NodeSettings.of(config)) != STAYS_OUT


def pick(menu: Prices, settings: NodeSettings) -> int:
    basis, allowed = menu.basis, np.array([settings.allows(epsilon, menu.delta) for epsilon in menu.epsilon])
    tastes = settings.sensitivity or basis.sensitivity, settings.cost_exponent or basis.cost_exponent
    envelope = Envelope(np.array(menu.participation) * allowed, np.array(menu.reward) * allowed, *tastes)
    return int(envelope.choose(np.array([settings.cost * basis.rounds]))[0])
