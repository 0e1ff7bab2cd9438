"""A figure that is added up batch by batch equals its value over the whole test set."""

import functools
from types import SimpleNamespace

import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import TensorDataset

import entire
from entire.data.examples import servers_own
from entire.evaluation.metrics import Units
from entire.torch.evaluation import Evaluator
from entire.torch.network import Network


def measured(model, test, loss=functional.cross_entropy, metrics=None, collate=None):
    network = Network(model, torch.device("cpu"))
    evaluator = Evaluator(network, servers_own("test", test, collate), loss, metrics or {})
    return evaluator.examine(network.read()).metrics(Units())


def job(ignored=-100):
    """The first batch has no label at all, and the second few."""
    torch.manual_seed(0)
    inputs, labels = torch.randn(1300, 6), torch.randint(3, (1300,))
    labels[:900] = ignored
    labels[1100:] = 1
    return nn.Linear(6, 3), inputs, labels


LOSSES = {
    "plain": functional.cross_entropy,
    "weighted": nn.CrossEntropyLoss(torch.tensor([1.0, 5.0, 0.2])),
    "partial": functools.partial(functional.cross_entropy, weight=torch.tensor([1.0, 5.0, 0.2])),
    "summed": nn.CrossEntropyLoss(reduction="sum"),
    "smoothed": nn.CrossEntropyLoss(label_smoothing=0.2),
    "another ignored label": nn.CrossEntropyLoss(ignore_index=0),
    "no mean": lambda outputs, targets: functional.cross_entropy(outputs, targets).sqrt(),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LOSSES)
def test_rows_without_a_label_count_for_nothing(name):
    ignored = getattr(LOSSES[name], "ignore_index", -100)
    model, inputs, labels = job(ignored)
    found, known = measured(model, TensorDataset(inputs, labels), LOSSES[name]), labels != ignored
    outputs = model(inputs).detach()
    assert found["loss"] == pytest.approx(float(LOSSES[name](outputs, labels)), rel=1e-5)
    outputs, labels = outputs[known], labels[known]
    assert found["accuracy"] == (outputs.argmax(1) == labels).sum().item() / len(labels)
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, outputs.argmax(1)))
    if ignored < 0:
        assert found["auroc"] == pytest.approx(roc_auc_score(labels, outputs.double().softmax(1), multi_class="ovr"))


def test_a_test_set_without_any_label_is_refused():
    model, inputs, labels = job()
    with pytest.raises(entire.EntireError, match="Every label is -100"):
        measured(model, TensorDataset(inputs[:9], labels[:9]))


class Answering(nn.Module):
    def __init__(self, layer, answer):
        super().__init__()
        self.layer, self.answer = layer, answer

    def forward(self, inputs):
        return self.answer(self.layer(inputs), inputs)


@pytest.mark.parametrize(
    ("answer", "scores"),
    [
        (lambda logits, inputs: (logits, inputs.mean(), inputs[None]), lambda outputs: outputs[0]),
        (lambda logits, inputs: SimpleNamespace(logits=logits, cache=None), lambda outputs: outputs.logits),
        (lambda logits, inputs: {"hidden": inputs, "logits": logits}, lambda outputs: outputs["logits"]),
    ],
)
def test_a_metric_gets_all_outputs_as_the_model_gives_them_or_as_a_tensor(answer, scores):
    model, inputs, labels = job(0)
    metrics = {"as given": lambda outputs, _: scores(outputs).median(), "tensor": lambda outputs, _: outputs.median()}
    found = measured(Answering(model, answer), TensorDataset(inputs, labels), metrics=metrics)
    median = pytest.approx(model(inputs).median().item())
    assert found == measured(model, TensorDataset(inputs, labels)) | {"as given": median, "tensor": median}


class Tokens(nn.Module):
    def __init__(self, lag, vocabulary=7):
        super().__init__()
        torch.manual_seed(0)
        self.lag, self.table, self.head = lag, nn.Embedding(7, 4), nn.Linear(4, vocabulary)

    def forward(self, input_ids, labels=None):
        logits = self.head(self.table(input_ids))
        scored = logits[:, : logits.shape[1] - self.lag].flatten(0, 1)
        return SimpleNamespace(logits=logits, loss=functional.cross_entropy(scored, labels[:, self.lag :].flatten()))


def padded(texts):
    return {"input_ids": pad_sequence(texts, True), "labels": pad_sequence(texts, True, padding_value=-100)}


@pytest.mark.parametrize("lag", [0, 1])
def test_a_models_own_loss_is_a_mean_over_all_tokens(lag):
    model = Tokens(lag)
    texts = [torch.randint(1 + row // 30, (2 + row // 9,)) for row in range(200)]
    counted = {"tokens": lambda outputs, labels: (labels >= 0).sum() * (outputs.logits.shape[:2] == labels.shape)}
    found, whole = measured(model, texts, metrics=counted, collate=padded), padded(texts)
    outputs, labels = model(**whole), whole["labels"][:, lag:]
    right = (outputs.logits.argmax(2)[:, : labels.shape[1]] == labels)[labels >= 0].double().mean()
    expected = {"loss": outputs.loss.item(), "accuracy": right.item(), "tokens": sum(map(len, texts))}
    assert found == pytest.approx(expected | ({"perplexity": outputs.loss.exp().item()} if lag else {}), rel=1e-5)


def test_wide_outputs_come_a_few_examples_at_a_time():
    model, lengths = Tokens(1, vocabulary=50_000), []
    model.register_forward_hook(lambda _, __, outputs: lengths.append(outputs.logits.nbytes))
    measured(model, list(torch.randint(7, (12, 64))), collate=padded)
    assert max(lengths) <= 2**25 < sum(lengths) / 4
