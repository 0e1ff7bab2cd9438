"""A node's decision on a menu: it rehearses the work, and then picks what suits its cost."""

import json
import logging

import numpy as np

from entire.arrays import positive_number
from entire.contracts.choice import STAYS_OUT, Envelope
from entire.data.commitments import commitment
from entire.data.examples import size
from entire.errors import InputError
from entire.fleets.flower import wire
from entire.fleets.flower.identity import frozen_digest, tensors_digest
from entire.fleets.flower.keeping import check_keeping
from entire.fleets.flower.node_job import NodeConfig, NodeJob
from entire.fleets.flower.rehearsal import seconds_a_round
from entire.settings.training import LocalSection

_log = logging.getLogger("flwr.entire")


def decide(menu: wire.MenuMessage, job: NodeJob) -> wire.Choice:
    """It rehearses before it looks at the prices, so that the owner of a node without a cost learns its time."""
    work, own_loop = menu.work, job.app.own_loop
    for line in work.description if work else ():
        _log.info("entire: the work: %s", json.dumps(line, ensure_ascii=not line.isprintable()))
    try:
        check_keeping(job.config)
        if work and tensors_digest(job.network) != work.tensors:
            _log.error("entire: declined, since this node's model has other tensors than the server's.")
            return wire.Choice(unable="tensors")
        if work and frozen_digest(job.network) != work.frozen:
            _log.error("entire: declined, since this node's frozen weights differ from the server's. Load the same.")
            return wire.Choice(unable="frozen")
        digest = commitment(job.dataset, checked=menu.spot_checks > 0) if menu.commit else None
        seconds = seconds_a_round(job.network, job.dataset, job.loss, own_loop, work.local if work else LocalSection())
    except Exception:
        _log.exception("entire: declined, since a rehearsal of the work failed.")
        return wire.Choice(unable="rehearsal")
    _log.info("entire: a round's training takes about %.3g seconds here, on %d examples.", seconds, size(job.dataset))
    if work and seconds > work.deadline:
        _log.warning("entire: that is over the deadline of %g seconds, and a late round is not paid.", work.deadline)
    item = _pick(menu, job.config)
    if item == STAYS_OUT:
        _log.info("entire: declined the menu, since no item covers this node's cost within its max_epsilon.")
        return wire.Choice()
    if menu.spot_checks:
        _log.info("entire: this run has spot checks. Keep these examples as they are: their digest is %s.", digest)
    return wire.Choice(item=item, examples=size(job.dataset), own_loop=own_loop is not None, commitment=digest)


def accepts(terms: wire.Confirmed, config: NodeConfig) -> bool:
    levels, rewards = [terms.participation], [terms.reward]
    menu = wire.MenuMessage(basis=terms.basis, participation=levels, reward=rewards, epsilon=[terms.epsilon])
    return _pick(menu, config) != STAYS_OUT


def _pick(menu: wire.MenuMessage, config: NodeConfig) -> int:
    if "cost_per_round" not in config:
        raise InputError("This node has no cost. Start it with --node-config 'cost_per_round=...'.")
    basis = menu.basis
    cost = positive_number("cost_per_round", config["cost_per_round"]) * basis.rounds
    most = config.get("max_epsilon")
    allowed = np.array([most is None or (epsilon is not None and epsilon <= most) for epsilon in menu.epsilon])
    tastes = (
        positive_number(name, config.get(name, getattr(basis, name))) for name in ("sensitivity", "cost_exponent")
    )
    envelope = Envelope(np.array(menu.participation) * allowed, np.array(menu.reward) * allowed, *tastes)
    return int(envelope.choose(np.array([cost]))[0])
