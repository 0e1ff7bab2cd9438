"""The screen on its own. One honest federation is recorded, and then played to it with a client's updates replaced."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
import torch
from scipy.optimize import nnls
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

from entire.core.randomness import Randomness
from entire.core.seeding import seeded
from entire.core.weights import Weights, split
from entire.ledger import verdicts as reasons
from entire.ledger.verdicts import Doubt
from entire.screening import sketch
from entire.screening.evidence import Evidence, Past
from entire.screening.geometry import Cone, Remainder, texture
from entire.screening.peers import Usual
from entire.screening.rules import TESTS, judge
from entire.screening.screen import Screen
from entire.screening.signs import Signs
from entire.screening.sketch import Grid, Sketch
from entire.screening.update import Update
from entire.torch.network import Network
from entire.torch.reference import ReferenceExamples

CLIENTS, ROUNDS, EXAMPLES, CHEAT = 4, 14, 120, 3
SECRET, CPU, LOSS = Randomness(b"secret"), torch.device("cpu"), nn.functional.cross_entropy
norm = np.linalg.norm


class Recording:
    """Four clients of digits, who all train in every round. The server takes steps of one length."""

    def __init__(self):
        inputs, targets = load_digits(return_X_y=True)
        self.inputs, self.targets = torch.tensor(inputs / 16).float(), torch.tensor(targets)
        with seeded(0, CPU):
            self.network = Network(nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)), CPU)
        self.shapes, self.models, self.changes = self.network.shapes, [self.network.read().parameters], []
        for _ in range(ROUNDS):
            rows = np.arange(CLIENTS * EXAMPLES).reshape(CLIENTS, -1)
            changes = [self.descent(self.models[-1], self.inputs[own], self.targets[own]) for own in rows]
            step = np.mean(changes, axis=0)
            self.changes.append(changes)
            self.models.append(self.models[-1] + np.float32(0.5) * step / norm(step))
        self.reference = self.reference_of(np.arange(1400, 1700))
        self.reference.directions = self._remembered(self.reference.directions)

    def descent(self, model, inputs, targets):
        self.network.load(Weights(model))
        gradients = torch.autograd.grad(LOSS(self.network.module(inputs), targets), self.network.trainable.values())
        return -0.1 * torch.cat([gradient.flatten() for gradient in gradients]).numpy()

    def reference_of(self, rows):
        return ReferenceExamples(self.network, TensorDataset(self.inputs[rows], self.targets[rows]), LOSS, SECRET)

    def _remembered(self, directions):
        """Every screen here has the same secret, and so the same sketch."""
        known = {}

        def remembered(weights, sketch):
            if (key := weights.parameters.tobytes()) not in known:
                known[key] = directions(weights, sketch)
            return known[key]

        return remembered


recording = cache(Recording)


class Faker:
    """Ways to make the last client's update of round `t` without training. Some start with real work."""

    def __init__(self):
        self.run, self.rng = recording(), np.random.default_rng(0)
        self.real = [changes[CHEAT] for changes in self.run.changes]
        self.length = norm(self.real[0])

    def white(self, length):
        return self.rng.normal(size=len(self.real[0])) * length / np.sqrt(len(self.real[0]))

    def textured(self, length):
        shapes = self.run.shapes.values()
        parts = [np.outer(self.rng.normal(size=s[0]), self.rng.normal(size=s[1:] or 1)).ravel() for s in shapes]
        return np.concatenate(parts) * length / norm(np.concatenate(parts))

    def zero(self, t):
        return 0 * self.real[0]

    def huge(self, t):
        return 100 * self.real[t]

    def overflowing(self, t):
        return np.full(len(self.real[0]), 3e38)

    def noise(self, t):
        return self.white(self.length)

    def rescaled(self, t):
        return self.real[0] * 0.9**t

    def masked(self, t):
        return self.real[0] * (self.rng.random(len(self.real[0])) < 0.7) if t else self.real[0]

    def extrapolated(self, t):
        return self.real[0] + t * (self.real[1] - self.real[0])

    def mixed(self, t):
        return self.real[t] if t < 3 else self.rng.dirichlet(np.ones(3)) @ self.real[:3]

    def tired(self, t):
        return self.real[t] if t < 3 else self.real[2] + self.white(0.05 * self.length)

    def echo(self, t):
        return 0.1 * (self.run.models[t] - self.run.models[max(0, t - 2)])

    def copy(self, t):
        return self.run.changes[t][t % 2]

    def late_copy(self, t):
        return 0.8 * self.run.changes[max(0, t - 1)][0]

    def noisy_copy(self, t):
        return self.run.changes[t][0] + self.white(0.1 * self.length)

    def mean_of_others(self, t):
        return np.mean(self.run.changes[t][:CHEAT], axis=0)

    def flipped(self, t):
        return -self.real[t]

    def disguised(self, t):
        return self.real[0] + bool(t) * self.textured(0.2 * self.length)

    def sliver(self, t):
        """What is new lies just above what rounding could leave."""
        return self.real[0] + bool(t) * self.textured(0.0015 * self.length)

    def whisper(self, t):
        """It is so small that rounding could leave a fifth of it."""
        length = 20 * np.finfo(np.float32).eps * norm(self.run.models[t])
        return self.real[0] * length / self.length + self.textured(0.3 * length)


def replace(update, **changes):
    given = {
        "sent": update.content,
        "client": update.client,
        "examples": update.examples,
        "commitment": update.commitment,
    }
    return Update(**given | changes)


def rounds(fake=None):
    run, faker = recording(), Faker()
    for t, changes in enumerate(run.changes):
        sent = [*changes[:CHEAT], np.float32(getattr(faker, fake)(t))] if fake else changes
        yield Weights(run.models[t]), [Update(n, Weights(change), None, EXAMPLES) for n, change in enumerate(sent)]


def screen(state=None, *, reference=True, **keywords):
    run = recording()
    return Screen(run.shapes, {} if state is None else state, SECRET, run.reference if reference else None, **keywords)


def verdicts(one, played):
    """By round and then by client."""
    return [{update.client: found for update, found in one.review(weights, sent)} for weights, sent in played]


def paid_updates(found, client):
    doubt, paid = Doubt(), 0
    for count, by_client in enumerate(found, 1):
        doubt = doubt.after(by_client[client].outcome, by_client[client].reason)
        if doubt.suspends:
            return paid
        paid = paid if doubt.holds_pay else count
    return len(found) if doubt.releases_at_close else paid


def untouched(found, clients):
    return all(not one[n].reason and one[n].scale == 1 for one in found for n in clients)


# How many of the 14 updates may be paid: those that were real, and those that a weak test lets by.
PLAIN = {"zero": 0, "huge": 0, "overflowing": 0, "rescaled": 1, "extrapolated": 2, "mixed": 3, "echo": 0}
PLAIN |= {"copy": 1, "late_copy": 0, "mean_of_others": 0}
NOISY = {"noise": 0, "masked": 1, "tired": 3, "noisy_copy": 0}
ARTFUL = {"disguised": 1, "sliver": 1, "whisper": 1}


@pytest.mark.parametrize(("fake", "most"), (PLAIN | NOISY | ARTFUL).items())
def test_one_cheat_among_four_is_caught_and_the_others_are_spared(fake, most):
    found = verdicts(screen(), rounds(fake))
    assert paid_updates(found, CHEAT) <= most + (fake not in PLAIN)
    assert untouched(found, range(CHEAT))


@pytest.mark.parametrize(("fake", "most"), (PLAIN | NOISY).items())
def test_without_a_reference_too(fake, most):
    found = verdicts(screen(reference=False), rounds(fake))
    assert paid_updates(found, CHEAT) <= most + 3 * (fake in NOISY)
    assert untouched(found, range(CHEAT))


def grids(inputs):
    return inputs.reshape(-1, 8, 8)


UNLIKE = {
    "turned": lambda inputs: grids(inputs).rot90(1, (1, 2)),
    "inverted": lambda inputs: 1 - inputs,
    "negated": lambda inputs: -inputs,
    "shifted": lambda inputs: grids(inputs).roll((3, 3), (1, 2)),
    "noisy": lambda inputs: inputs + torch.randn(inputs.shape, generator=torch.Generator().manual_seed(0)),
    "other pixels": lambda inputs: inputs[:, np.random.default_rng(0).permutation(64)],
    "dim": lambda inputs: inputs / 100,
    "times 16": lambda inputs: inputs * 16,
    "times 255": lambda inputs: inputs * 255,
}


@cache
def unlike_rounds(kind, since=0):
    """The last client trains honestly, from round `since` on inputs of another kind."""
    run, own = recording(), slice(CHEAT * EXAMPLES, CLIENTS * EXAMPLES)
    inputs, played = UNLIKE[kind](run.inputs[own]).flatten(1), list(rounds())
    for weights, sent in played[since:]:
        sent[CHEAT] = replace(sent[CHEAT], sent=Weights(run.descent(weights.parameters, inputs, run.targets[own])))
    return played


@pytest.mark.parametrize("kind", UNLIKE)
@pytest.mark.parametrize(
    ("keywords", "since"), [({}, 0), ({}, 3), ({"reference": False}, 0), ({"private": True}, 0)], ids=str
)
def test_no_honest_update_on_unlike_data_fails(kind, keywords, since):
    found = verdicts(screen(**keywords), unlike_rounds(kind, since))
    assert [one[CHEAT].reason for one in found if one[CHEAT].failed] == []
    assert untouched(found, range(CHEAT))


@pytest.mark.parametrize(
    ("played", "reason", "scale"),
    [
        (lambda: unlike_rounds("negated"), reasons.NO_FIT, 1),
        (lambda: unlike_rounds("times 255"), reasons.TOO_LARGE, 0),
        (lambda: rounds("flipped"), reasons.CONTRARY, 0),
    ],
)
def test_what_unlike_data_could_explain_is_paid_and_flagged_and_left_out_if_it_would_harm(played, reason, scale):
    found = verdicts(screen(), played())
    assert paid_updates(found, CHEAT) == ROUNDS
    assert sum((one[CHEAT].reason, one[CHEAT].scale) == (reason, scale) for one in found) > ROUNDS / 2


@pytest.mark.parametrize("reference", [True, False])
@pytest.mark.parametrize("private", [True, False])
def test_honest_work_passes_in_any_order(reference, private):
    found = verdicts(screen(reference=reference, private=private), rounds())
    backwards = ((weights, sent[::-1]) for weights, sent in rounds())
    assert verdicts(screen(reference=reference, private=private), backwards) == found
    assert {one.outcome for by_client in found for one in by_client.values()} == {"passed"}


def test_only_their_commitments_tell_twins_from_a_client_and_its_copier():
    def twins(commitments):
        for weights, sent in rounds():
            sent[CHEAT] = replace(sent[0], client=CHEAT)
            yield weights, [replace(one, commitment=own) for one, own in zip(sent, commitments, strict=True)]

    assert untouched(verdicts(screen(), twins("abca")), range(CLIENTS))
    found = verdicts(screen(), twins("abcd"))
    assert {one[CHEAT].reason for one in found} == {reasons.COPIED}
    assert untouched(found, range(CHEAT))


def test_a_model_that_stands_still_makes_no_repeat_a_fault():
    found = verdicts(screen(), [next(rounds())] * 8)
    assert {one.outcome for by_client in found[1:] for one in by_client.values()} == {"abstained"}


def test_clients_that_never_moved_the_model_all_fail():
    idle = [(weights, [replace(sent[CHEAT], client=n) for n in range(CLIENTS)]) for weights, sent in rounds("zero")]
    found = [one for by_client in verdicts(screen(), idle) for one in by_client.values()]
    assert {(one.reason, one.fit, one.freshness) for one in found} == {(reasons.NO_CHANGE, None, None)}


@pytest.mark.parametrize("fake", [None, "masked", "rescaled"])
def test_under_privacy_a_verdict_depends_on_no_other_client(fake):
    def others(alter):
        for t, (weights, sent) in enumerate(rounds(fake)):
            yield weights, alter(sent) + sent[CHEAT:] * (t % 3 != 1)

    def own(alter, private=True):
        return [one.get(CHEAT) for one in verdicts(screen(private=private), others(alter))]

    def alike(sent):
        return [replace(sent[CHEAT], client=n, examples=7) for n in range(CHEAT)]

    alone = own(lambda sent: [])
    assert own(lambda sent: sent[:CHEAT]) == alone == own(alike)
    assert own(alike, private=False) != own(lambda sent: [], private=False)
    assert any(one.failed for one in alone if one) == bool(fake)


def test_all_that_is_remembered_is_in_the_state():
    state, kept = {}, {}
    straight = verdicts(screen(kept), rounds("tired"))
    assert [verdicts(screen(state), [one])[0] for one in rounds("tired")] == straight
    assert {name: array.tobytes() for name, array in state.items()} == {n: a.tobytes() for n, a in kept.items()}


def test_a_clients_state_grows_with_neither_the_model_nor_the_rounds():
    def stored(side, count):
        state, rng = {}, np.random.default_rng(0)
        one = Screen({"first": (side, side), "second": (side, side)}, state, SECRET)
        for _ in range(count):
            model, change = rng.normal(size=(2, 2 * side * side))
            verdicts(one, [(Weights(model), [Update(7, Weights(change))])])
        return sum(array.nbytes for name, array in state.items() if name.endswith("/7"))

    assert 0 < stored(60, 1) == stored(60, 30) == stored(300, 2) < 50_000


@pytest.mark.slow
def test_a_large_round_holds_neither_its_updates_nor_their_figures_in_memory(monkeypatch):
    class Forgetful(dict):
        def __setitem__(self, name, array):
            pass

    def peak(clients):
        rng, one = np.random.default_rng(0), Screen({"w": (8, 8)}, Forgetful(), SECRET)
        updates = (Update(n, Weights(rng.normal(size=64))) for n in range(clients))
        tracemalloc.start()
        assert sum(1 for _ in one.review(Weights(np.ones(64)), updates)) == clients
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    monkeypatch.setattr("entire.screening.screen._SPOOLED_BYTES", 2**16)
    for module in ("screen", "peers"):
        monkeypatch.setattr(f"entire.screening.{module}.MOST_HEARD", 20)
    assert peak(700) - peak(200) < 500 * 200  # A client's row of figures alone is twice 200 bytes.


def test_proven_clients_of_a_large_federation_are_examined_in_secret_rounds():
    def examined(secret):
        many = ((weights, [replace(one, client=100 + one.client) for one in sent]) for weights, sent in rounds())
        return [one[100].outcome == "passed" for one in verdicts(Screen(recording().shapes, {}, secret), many)]

    patterns = [examined(Randomness(bytes([key]))) for key in range(4)]
    assert all(pattern[:4] == [True] * 4 for pattern in patterns)
    assert 0 < np.mean([pattern[4:] for pattern in patterns]) < 0.5
    assert len(set(map(tuple, patterns))) > 1


def test_the_reference_is_asked_only_about_newcomers_and_in_secret_rounds(monkeypatch):
    state, asked = {}, []
    monkeypatch.setattr("entire.screening.screen._LEAST_SAMPLED", 0)
    for weights, sent in list(rounds())[:5]:
        (found,) = verdicts(screen(state), [(weights, [replace(one, client=10**6 + one.client) for one in sent])])
        asked.append(found[10**6].fit is not None)
    assert asked == [True, True, False, False, False]


def test_cheats_who_alone_are_examined_in_a_round_do_not_set_its_usual_size():
    def with_newcomers(run):
        for t, model in enumerate(run.models):
            rows = np.arange(14 * 100).reshape(14, -1)
            changes = [run.descent(model, run.inputs[own], run.targets[own]) for own in rows]
            sent = dict(enumerate(changes[4:], 100)) | {4 * t + n: -100 * changes[n] for n in range(4) if t > 4}
            yield Weights(model), [Update(client, Weights(change), None, 100) for client, change in sent.items()]

    found = verdicts(screen(), list(with_newcomers(recording())))
    assert {one.reason for each in found for client, one in each.items() if client < 100} == {reasons.TOO_LARGE}
    assert untouched(found, range(100, 110))


def test_what_goes_unchecked_is_said():
    run = recording()

    def said(reference=run.reference, shapes=run.shapes, **keywords):
        (sentence,) = Screen(shapes, {}, SECRET, reference, **keywords).unchecked
        return sentence

    assert screen().unchecked == []
    assert "no reference" in said(None)
    assert "[privacy]" in said(private=True)
    assert "too few weights" in said(shapes={"w": (2, 6), "b": (2,)})
    assert "too narrow" in said(shapes={"w": (2, 600)})
    assert "5 examples" in said(run.reference_of(np.arange(5)))
    assert "class 7," in said(run.reference_of(np.flatnonzero(run.targets != 7)[-300:]))


def test_a_reference_that_lacks_a_class_spares_a_client_of_that_class_and_still_stops_noise():
    run = recording()
    lacking, sevens = run.reference_of(np.flatnonzero(run.targets != 7)[-300:]), np.flatnonzero(run.targets == 7)

    def played():
        for weights, sent in rounds("noise"):
            change = run.descent(weights.parameters, run.inputs[sevens[:60]], run.targets[sevens[:60]])
            yield weights, [*sent, Update(CLIENTS, Weights(change / 4), None, EXAMPLES)]

    found = verdicts(Screen(run.shapes, {}, SECRET, lacking), played())
    assert untouched(found, [0, 1, 2, CLIENTS])
    assert paid_updates(found, CHEAT) <= 1


def test_the_sketches_keep_angles_and_texture_and_depend_on_the_secret():
    shapes, rng = {"w": (300, 80), "b": (300,)}, np.random.default_rng(0)
    one, other = rng.normal(size=(2, 24_300))
    sketch, grid = Sketch(len(one), 1531, SECRET), Grid(shapes, SECRET)
    assert sketch(one) @ sketch(one + other) == pytest.approx(one @ (one + other), rel=0.15)
    assert not np.allclose(grid(one), Grid(shapes, Randomness(b"other"))(one))
    assert not np.allclose(sketch(one), Sketch(len(one), 1531, Randomness(b"other"))(one))

    uneven = [rng.normal(size=24_300) * np.exp(one) for _ in range(100)]
    scores = [texture(grid(noise).reshape(grid.shape)) for noise in uneven]
    assert (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.3)
    split(one, shapes)["w"][:] = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 80))
    assert texture(grid(one).reshape(grid.shape)) > 20


@pytest.mark.parametrize(
    ("record", "released"),
    [
        ("f", True),
        ("ff", False),
        ("z", False),
        ("pz", True),
        ("pzz", False),
        ("a" * 97 + "fff", True),
        ("a" * 40 + "z", True),
        ("p" * 30 + "fffff", True),
        ("p" * 30 + "ffffff", False),
    ],
)
def test_what_the_close_releases(record, released):
    """A pass, an abstention, a failure that may be chance, and a zero."""
    meanings = {"p": ["passed"], "a": ["abstained"], "f": ["failed", reasons.STALE], "z": ["failed", reasons.NO_CHANGE]}
    doubt = Doubt()
    for letter in record:
        doubt = doubt.after(*meanings[letter])
    assert doubt.releases_at_close == released


@pytest.mark.parametrize(
    ("textures", "fit", "failures"), [([0] * 8, 0.05, 3), ([1.8, 7] * 4, 0.05, 0), ([1.8] * 8, 0.28, 0)]
)
def test_among_updates_of_adamw_only_a_streak_without_texture_is_noise(textures, fit, failures):
    """The figures are those of LoRA on MiniLM, whose honest updates have little texture and little fit."""
    usual = Usual(10, 8.8, 128, 9.2, 9.3, 0.97, 0.99, 4.7, 0.9, 0.95, 3.5, fit=0.22, freshness=0.21)
    signs, suspicion, found = Signs(0.089, complete=True, linear=False, alone=False), [0] * len(TESTS), []
    for own_texture in textures:
        left = Remainder(0.99, 0.99, own_texture)
        evidence = Evidence(0, 128, 9, Past(), suspicion, floor=3e-4, own=left, left=left, fit=fit, freshness=fit)
        finding = judge(signs, evidence, usual)
        suspicion = finding.suspicion
        found += [finding.verdict.reason] * finding.verdict.failed
    assert found == [reasons.NOISE] * failures


def test_a_cone_finds_what_scipy_finds():
    rng = np.random.default_rng(0)
    for count in [1, 2, *[10, 16] * 20]:
        directions = rng.normal(size=(count, 40)) + 2 * rng.normal(size=(count, 3)) @ rng.normal(size=(3, 40))
        vector = rng.normal(size=count) @ directions + rng.normal(size=40)
        nearest = nnls(directions.T, vector)[0] @ directions
        assert Cone(directions).cosine(vector) == pytest.approx(norm(nearest) / norm(vector), abs=1e-3)


def test_a_grid_is_the_same_by_a_product_and_by_gathering(monkeypatch):
    shapes, secret = {"wide": (30, 700), "bias": (30,), "tall": (40, 3)}, Randomness.from_seed(0)
    vector, by_product = np.random.default_rng(0).normal(size=21150), sketch.Grid(shapes, secret)
    monkeypatch.setattr(sketch, "_LONGEST_PRODUCT", 0)
    assert by_product(vector) == pytest.approx(sketch.Grid(shapes, secret)(vector), abs=1e-9)
