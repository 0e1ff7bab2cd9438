"""Evaluate a period's model: on the server's examples during the rounds, and at the clients too at its close."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from entire.config.resolved import ResolvedConfig
from entire.core.arrays import Array
from entire.core.state import State
from entire.core.weights import Weights
from entire.evaluation.assessment import Assessment, Request
from entire.evaluation.baselines import beside_a_constant, beside_others
from entire.evaluation.client_scores import client_scores, tally_metrics
from entire.evaluation.diagnostics import diagnostics_of
from entire.evaluation.differences import Rise
from entire.evaluation.metrics import Units, finite
from entire.evaluation.outputs import assessment_of
from entire.evaluation.predictions import EvaluationResult, Intercepts
from entire.evaluation.tally import Tally, merged
from entire.ledger.books import Books
from entire.ledger.entries import Baseline, BaselineKind, ColumnUse, PeriodClosed, StopReason
from entire.server.fleet import Fleet
from entire.server.learner import Learner
from entire.server.privacy.policy import privacy_policy
from entire.server.recipes import training_alone
from entire.server.selection import best_round, kept_weights
from entire.server.valuation import is_due_at_close, valuation

# Of a larger federation, only the largest clients train a model of their own, which bounds a simulation's cost.
MOST_ALONE = 200
MOST_POOLED_CELLS = 5_000_000  # Training rows × columns, up to which a simulation also trains on the pooled rows.
PERSONAL = "personal_"  # Before the name of a metric for which each row has its own client's part.


class PeriodEvaluator:
    """Works out every figure on a period's model. It asks the clients only if the privacy policy allows that."""

    def __init__(self, learner: Learner, fleet: Fleet, config: ResolvedConfig, books: Books) -> None:
        self._learner, self._fleet, self._config, self._books = learner, fleet, config, books
        self._floor, self._units = config.data.min_count, Units.of(books.opened.encoding)
        self._features = (books.opened.encoding or {}).get("features", [])
        self._test_floor = self._floor if learner.clients_test_examples else 1

    def measure(self, weights: Weights) -> Mapping[str, float]:
        """Real clients are not asked for their intercepts in every round."""
        return self._learner.evaluate(weights if self._books.is_real else self.centred(weights)[0])

    def validate(self, weights: Weights) -> Mapping[str, float]:
        weights, intercepts = (weights, {}) if self._books.is_real else self.centred(weights)
        return self._learner.validate(weights, intercepts, self._config)

    def closing(self, state: State, stop_reason: StopReason, *, alone: bool) -> tuple[PeriodClosed, Weights]:
        """With the model that is to be saved, which its figures are of. With `alone`, it is set beside other models."""
        learner, books, units = self._learner, self._books, self._units
        weights, last_known = self.centred(kept_weights(state, learner.layout.buffers))
        tested, explains = learner.examine(weights), alone and bool(self._features)
        requests = self._final_requests(MOST_ALONE if alone else 0, columns=explains and tested is None)
        assessments = self._ask(weights, requests)
        parts = {**last_known, **self._intercepts(assessments)}
        tallies, personal = _of_the_usual_task(assessments), dict[str, float]()
        if tested:
            tally = tested.tally(self._test_floor)
            metrics = tested.metrics(units)
            if parts and learner.clients_test_examples and (with_parts := learner.examine(weights, parts)):
                personal = with_parts.metrics(units)
        else:
            bare = [assessments[client].bare or own for client, own in tallies.items()]
            tally = merged(bare) if bare else None
            metrics = tally_metrics(tally, units) if tally else {}
            if parts and tallies:
                personal = tally_metrics(merged(list(tallies.values())), units)
        clients_own = learner.clients_test_examples and not privacy_policy(self._config).hears_assessments
        listed = {client: assessments[client] for client in self._listed(tallies)}
        baselines, columns = list[Baseline | None](), list[ColumnUse]()
        if explains and tally and not clients_own:
            constant = beside_a_constant(tally, metrics, units)
            own = beside_others("alone", list(listed.values()), units)
            baselines = [constant, own or self._trained("largest", tested), self._trained("pooled", tested)]
            columns = self._columns(weights, tested, listed)
        is_valued = alone and stop_reason != "diverged" and is_due_at_close(books)
        return PeriodClosed(
            stop_reason=stop_reason,
            metrics=finite(metrics | {PERSONAL + name: value for name, value in personal.items()}),
            measured_at_clients=tested is None and bool(tallies),
            best_round=best_round(state),
            diagnostics=diagnostics_of(tally, units) if tally and not clients_own else None,
            by_client=[
                client_scores(client, books.members[books.indexes[client]].name, assessment, units)
                for client, assessment in listed.items()
            ],
            personal={client: parts[client].tolist() for client in sorted(parts)},
            baselines=list(filter(None, baselines)),
            columns=columns,
            valuation=valuation(learner, self._fleet, self._config, books, state, weights) if is_valued else None,
        ), weights

    def _trained(self, kind: BaselineKind, tested: EvaluationResult | None) -> Baseline | None:
        """Only a simulation can. Under privacy, such a model would be one without noise."""
        cells = sum(member.examples for member in self._books.members) * len(self._features)
        if self._books.is_real or self._config.privacy or not tested or cells > MOST_POOLED_CELLS:
            return None
        other = self._learner.pooled(self._request(alone=True), largest=kind == "largest")
        return beside_others(kind, [assessment_of(tested, self._test_floor, alone=other)], self._units)

    def _columns(
        self, weights: Weights, tested: EvaluationResult | None, told: Mapping[str, Assessment]
    ) -> list[ColumnUse]:
        """On the server's test set if it has one, and else as the clients tell it."""
        if tested:
            parts = [(tested.examples, self._learner.column_rises(weights, self._test_floor))]
        else:
            parts = [(one.shared.examples, one.columns) for one in told.values() if one.shared]
        parts = [(examples, rises) for examples, rises in parts if len(rises) == len(self._features)]
        examples, names = sum(count for count, _ in parts), map(_name_of, self._features)
        by_column = zip(names, *(rises for _, rises in parts), strict=True) if parts else ()
        found = [ColumnUse(column=name, rise=Rise.merged(rises).mean(examples)) for name, *rises in by_column]
        return sorted(found, key=lambda one: -one.rise.value)

    def _listed(self, tallies: Mapping[str, Tally]) -> list[str]:
        """The overall figures less those of the listed clients must not be the figures of a few rows."""
        unlisted = self._learner.clients_test_examples - sum(tally.examples for tally in tallies.values())
        smallest = min(tallies, key=lambda client: tallies[client].examples, default=None)
        are_few = unlisted > 0 and (unlisted < self._floor or self._config.data.group)  # Many rows may be one group's.
        return [client for client in tallies if client != smallest or not are_few]

    def centred(self, weights: Weights, only: Collection[str] | None = None) -> tuple[Weights, Intercepts]:
        """The model with what the clients' intercepts have in common, and the rest of each.

        Clients train with their intercepts, so little pulls the model's own bias into place.
        """
        intercepts = {name: own for name, own in self.personal_parts(weights).items() if only is None or name in only}
        if not intercepts:
            return weights, {}
        common = common_intercept(intercepts.values())
        if (centred := self._learner.shifted(weights, common)) is None:
            return weights, intercepts
        return centred, {client: own - common for client, own in intercepts.items()}

    def personal_parts(self, weights: Weights, *, slopes: bool = False) -> Intercepts:
        if not self._config.training.personalise:
            return {}
        request = Request(local=self._config.training.local, min_count=self._floor, evaluate=False, slopes=slopes)
        return self._intercepts(self._ask(weights, dict.fromkeys(self._clients(), request)), slopes=slopes)

    def _intercepts(self, assessments: Mapping[str, Assessment], *, slopes: bool = True) -> Intercepts:
        """A model's last parameter has a row for each output. Failing that, the usual length is the right one."""
        if not self._config.training.personalise:
            return {}
        parts = {client: one.intercept for client, one in assessments.items() if one.intercept}
        lengths, shapes = Counter(map(len, parts.values())), list(self._learner.layout.shapes.values())
        outputs = shapes[-1][:1]
        if table := self._learner.table_shape:
            right = {table[1], table[1] * (1 + slopes * table[0])}
        else:
            right = {max(lengths, key=lambda length: (lengths[length], (length,) == outputs), default=0)}
        return {client: np.array(part, np.float32) for client, part in parts.items() if len(part) in right}

    def _clients(self) -> list[str]:
        """The largest first."""
        members = sorted(self._books.members, key=lambda member: -member.examples)
        return [member.client for member in members if member.status == "active"]

    def _final_requests(self, most_alone: int, *, columns: bool) -> dict[str, Request]:
        clients, plain, with_own = self._clients(), self._request(), self._request(alone=True, columns=columns)
        return dict.fromkeys(clients, plain) | dict.fromkeys(clients[:most_alone], with_own)

    def _request(self, *, alone: bool = False, columns: bool = False) -> Request:
        signed = self._books.period.signed
        assert signed is not None
        return Request(
            local=self._config.training.local,
            min_count=self._floor,
            slopes=bool(self._learner.table_shape),
            columns=columns,
            alone=training_alone(self._config, signed) if alone else None,
        )

    def _ask(self, weights: Weights, requests: Mapping[str, Request]) -> dict[str, Assessment]:
        """In the order of the names, whoever answered first."""
        if not privacy_policy(self._config).hears_assessments:
            return {}
        answers = self._fleet.assess(weights, requests)
        return {client: answers[client] for client in sorted(answers.keys() & requests.keys())}


def _name_of(feature: Mapping[str, str]) -> str:
    return f"{feature['column']} ({feature['part']})" if feature.get("part") else feature["column"]


def _of_the_usual_task(assessments: Mapping[str, Assessment]) -> dict[str, Tally]:
    """A client that counted other classes than most did has not evaluated this model."""
    tallies = {client: assessment.shared for client, assessment in assessments.items() if assessment.shared}
    tasks = Counter(tally.task for tally in tallies.values())
    usual = max(tasks, key=tasks.__getitem__, default=None)
    return {client: tally for client, tally in tallies.items() if tally.task == usual}


def common_intercept(intercepts: Iterable[Array]) -> Array:
    """Their median, or of two the one nearer to 0, so that it takes over half of the clients to steer it."""
    rows = list(intercepts)
    return np.asarray(np.median(rows + [0 * rows[0]] * (len(rows) % 2 == 0), axis=0))
