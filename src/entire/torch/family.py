"""PyTorch's networks, as a configuration names them."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entire.config.resolved import TableTask
from entire.config.schema import Config
from entire.data.examples import ExampleMaker, prepared
from entire.data.rows import Corpus, Rows
from entire.learning.family import Family, Predictor, Saved
from entire.learning.holdings import Holdings
from entire.learning.simulation import Simulation
from entire.learning.worker import Worker
from entire.server.learner import Learner
from entire.torch.evaluation import Metric
from entire.torch.losses import LOSSES
from entire.torch.models import ModelSpec, model_named
from entire.torch.network import Network, device_named
from entire.torch.serving import served
from entire.torch.simulation import SimulatedNetwork
from entire.torch.worker import NetworkWorker

if TYPE_CHECKING:
    from entire.data.tabular.client_table import ClientExamples, ClientTable


class Networks(Family):
    """They work on tensors, of which the digests are taken too. What loads pandas is imported where it is needed."""

    def check_device(self, name: str) -> None:
        device_named(name)

    def simulation(self, config: Config, held: Holdings, corpus: Corpus) -> Simulation:
        metrics: dict[str, Metric] = {}
        if corpus.task == "regression":
            metrics["rmse"] = lambda outputs, labels: corpus.label_deviation * (outputs - labels).square().mean().sqrt()
        tensors = ExampleMaker(held.encoding)
        spec = ModelSpec(tuple(tensors(corpus.train).inputs.shape[1:]), corpus.classes or 1)
        return SimulatedNetwork(
            model=model_named(config.model.name, spec, config.seed, config.folder, corpus.shares),
            datasets={name: tensors(rows) for name, rows in held.clients.items()},
            test=tensors(held.test),
            loss=LOSSES[corpus.task],
            metrics=metrics,
            reference=tensors(held.reference),
            validation=tensors(held.validation),
            client_tests={name: tensors(rows) for name, rows in held.client_tests.items()},
            test_owners=held.test_owners,
            validation_owners=held.validation_owners,
            encoding=held.encoding,
        ).simulation(config)

    def server(
        self, config: Config, held: Holdings, own: Mapping[str, Any], metrics: Mapping[str, Any], collate: Any
    ) -> tuple[Learner, str | None]:
        from entire.torch.table_job import TableJob

        job = TableJob(TableTask.of(config, held.encoding))
        sets = {name: job.tensors(given) if isinstance(given, Rows) else given for name, given in own.items()}
        return served(config, job.model(config.folder), job.loss, sets, metrics, collate, held)

    def worker(self, table: "ClientTable", examples: "ClientExamples", code: Path | None, device: str) -> Worker:
        from entire.torch.table_job import TableJob

        job = TableJob(table.task)
        return NetworkWorker(
            Network(job.model(code), device_named(device)),
            lambda: prepared("This node's data", job.tensors(examples.train)),
            lambda: job.tensors(examples.held_out),
            job.loss,
            encoding=table.task.encoding,
        )

    def predictor(self, saved: Saved) -> Predictor:
        from entire.torch.predictor import NetworkPredictor

        return NetworkPredictor(saved)
