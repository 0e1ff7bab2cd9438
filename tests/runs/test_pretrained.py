"""Models of transformers and peft, built tiny from a configuration, and others that have learnt already."""

import copy
import sys
import warnings
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import entire
from support import blobs, train

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
FINETUNE = {"recipe": "finetune", "rounds": 4, "local_epochs": 1, "batch_size": 8, "budget": 6}


def classifier(*, lora=True):
    import peft
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20_000, num_labels=3, initializer_range=0.3, **sizes)
    model = transformers.BertForSequenceClassification(config)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2)) if lora else model


def texts(count):
    """Of unlike lengths. The word that is repeated gives the label."""
    return [{"input_ids": [1 + n % 3] * (2 + n % 5), "label": n % 3} for n in range(count)]


def padding(examples):
    from transformers import BatchEncoding

    tokens = pad_sequence([torch.tensor(one["input_ids"]) for one in examples], batch_first=True)
    labels = torch.tensor([one["label"] for one in examples])
    return BatchEncoding({"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": labels})


def tune(model, out, **keywords):
    settings = FINETUNE | {"collate": padding, "test": texts(70), "learning_rate": 0.02} | keywords
    return train(model, [texts(24)] * 3, out, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [True, False])
def test_a_transformers_model_trains_as_it_is_and_loads_into_a_fresh_one(tmp_path, lora):
    result, fresh = tune(classifier(lora=lora), tmp_path, reference=texts(60)), classifier(lora=lora).eval()
    fresh.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert result.metrics["loss"] == pytest.approx(fresh(**padding(texts(70))).loss.item(), rel=1e-4)
    assert (result.accuracy > 0.9 > result.start_metrics["accuracy"], result.statement.held) == (True, 0)


def test_the_ledger_holds_only_the_adapter_which_goes_back_into_peft(tmp_path):
    import peft

    tune(model := classifier(), tmp_path / "run")
    sizes = {name: (tmp_path / "run" / name).stat().st_size for name in ("ledger.sqlite", "model.safetensors")}
    assert 5 * sizes["ledger.sqlite"] < sizes["model.safetensors"]
    assert entire.verify(tmp_path / "run").holds
    trained = load_file(tmp_path / "run/trained.safetensors")
    assert trained.keys() == {name for name, one in model.named_parameters() if one.requires_grad}
    fresh = classifier()
    fresh.load_state_dict(trained, strict=False)
    fresh.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    again, batch = peft.PeftModel.from_pretrained(classifier(lora=False), tmp_path / "adapter"), padding(texts(5))
    torch.testing.assert_close(again.eval()(**batch).logits, model.eval()(**batch).logits)


@pytest.mark.slow
def test_a_run_resumes_to_the_same_bytes_and_only_with_its_own_frozen_weights(tmp_path):
    def interrupt(progress):
        if progress.round == 2:
            raise KeyboardInterrupt

    tune(classifier(), tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        tune(classifier(), tmp_path / "cut", on_round=interrupt)
    other = classifier()
    next(one for one in other.parameters() if not one.requires_grad).data[5] += 1
    with pytest.raises(entire.EntireError, match="frozen weights differ"):
        tune(other, tmp_path / "cut", resume=True)
    tune(classifier(), tmp_path / "cut", resume=True)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "cut")}) == 1


def test_an_adapter_goes_on_in_a_second_period_and_trains_privately(tmp_path):
    first = tune(classifier(), tmp_path / "run", rounds=1)
    second = tune(classifier(), tmp_path / "run", rounds=2, period=2, top_up=6)
    assert (second.metrics["loss"] < first.metrics["loss"], entire.verify(tmp_path / "run").holds) == (True, True)
    private = tune(classifier(), tmp_path / "private", privacy={"epsilon": 8}, budget_rule="expected", rounds=2)
    assert 0 < max(account.epsilon for account in private.statement.clients) <= 8.01


def test_a_language_models_perplexity_is_that_of_the_whole_test_set_and_falls(tmp_path):
    import transformers

    def collate(examples):
        tokens = pad_sequence(examples, batch_first=True)
        return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": tokens.where(tokens > 0, -100)}

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=12, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model, runs = transformers.GPT2LMHeadModel(config), [torch.arange(1, 3 + n // 17) for n in range(150)]
    result = train(model, [runs[::6]] * 2, tmp_path, test=runs, collate=collate, learning_rate=0.01, **FINETUNE)
    assert result.metrics["perplexity"] == pytest.approx(model.eval()(**collate(runs)).loss.exp().item(), rel=1e-4)
    assert result.metrics["perplexity"] < result.start_metrics["perplexity"] / 2


def test_a_warm_start_needs_neither_library(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] in ("transformers", "peft")]:
        monkeypatch.setitem(sys.modules, name, None)
    torch.save(learnt().state_dict(), tmp_path / "start.pt")
    fresh = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
    *datasets, test = blobs([20, 20, 100])
    result = train(fresh, datasets, tmp_path / "run", test=test, start=tmp_path / "start.pt", **FINETUNE)
    assert result.start_metrics["accuracy"] > 0.9


def test_an_update_is_that_of_pytorchs_adamw(tmp_path):
    torch.manual_seed(0)
    (dataset,), expected = blobs([10]), copy.deepcopy(model := nn.Linear(6, 3))
    optimiser = torch.optim.AdamW(expected.parameters(), 0.01)
    for inputs, targets in [*DataLoader(dataset, 10)] * 3:
        optimiser.zero_grad()
        nn.functional.cross_entropy(expected(inputs), targets).backward()
        optimiser.step()
    settings = {"rounds": 1, "local_epochs": 3, "batch_size": 10, "learning_rate": 0.01, "server_decay": 0}
    train(model, [dataset] * 2, tmp_path, **FINETUNE | settings)
    torch.testing.assert_close(model.weight, expected.weight)


def learnt():
    torch.manual_seed(0)
    model, (dataset,) = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)), blobs([200], seed=1)
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(dataset.tensors[0]), dataset.tensors[1]).backward()
        optimiser.step()
    return model


def test_fine_tuning_on_one_class_each_keeps_the_statistics_and_the_accuracy(tmp_path):
    whole, test = blobs([90, 200])
    datasets, model = [[one for one in whole if one[1] == label] for label in range(3)], learnt()
    with warnings.catch_warnings(action="ignore"):
        result = train(model, datasets, tmp_path, test=test, **FINETUNE)
    assert result.accuracy >= result.start_metrics["accuracy"] > 0.95
    assert torch.equal(model[1].running_var, learnt()[1].running_var)
    assert not torch.equal(model[0].weight, learnt()[0].weight)


def test_a_model_that_ends_worse_is_pointed_out_and_the_report_has_round_0(tmp_path):
    whole, test = blobs([40, 200])
    wrong = [(inputs, (label + 1) % 3) for inputs, label in whole]
    with pytest.warns(UserWarning, match="worse"):
        result = train(learnt(), [wrong] * 2, tmp_path, test=test, learning_rate=0.1, **FINETUNE)
    assert result.accuracy < 0.5 < result.start_metrics["accuracy"]
    assert "round 0, before this training" in (tmp_path / "report.html").read_text().lower()


def test_a_run_starts_from_the_model_of_another(cli):
    quick = {"market__clients": 4, "contracts__budget": 20, "training__rounds": 6, "training__workers": 1}
    first = cli("run", "--out", "first", "--json", **quick).json
    second = cli("run", "--out", "second", "--json", model__start="first", training__recipe="finetune", **quick).json
    assert second["start_metrics"]["loss"] == pytest.approx(first["metrics"]["loss"])

    weights = load_file("first/model.safetensors")
    name = min(weights)
    for cause, broken in {
        "lacks the model's": {key: one for key, one in weights.items() if key != name},
        "has shape": weights | {name: torch.ones(2)},
        "which the model lacks": weights | {"other": torch.ones(2)},
    }.items():
        save_file(broken, "start.safetensors")
        refused = cli("run", "--out", "third", model__start="start.safetensors", **quick)
        assert (refused.code, cause in " ".join(refused.err.split()), Path("third").exists()) == (2, True, False)
