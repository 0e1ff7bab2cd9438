"""Pretrained models, beside a plain loop: accuracy, memory and time. It needs timm and the package wordnet-base."""

import contextlib
import json
import math
import sqlite3
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from measure import HERE, header, parser, row, timed

sys.path.append(str(HERE.parent / "examples"))


@dataclass
class Task:
    """`settings` are keywords of `entire.train`."""

    model: nn.Module
    clients: dict
    test: object
    settings: dict = field(default_factory=dict)

    def batches(self, dataset, *, shuffle=False):
        return DataLoader(dataset, self.settings["batch_size"], shuffle, collate_fn=self.settings.get("collate"))

    def apply(self, batch):
        """The loss and the scores."""
        if isinstance(batch, list):
            scores = self.model(batch[0])
            return nn.functional.cross_entropy(scores, batch[1]), scores
        outputs = self.model(**batch)
        return outputs.loss, outputs.logits

    def trained(self):
        return [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    def epoch(self, dataset, optimiser, schedule=None):
        self.model.train()
        for part in self.model.modules():
            if isinstance(part, nn.BatchNorm2d):
                part.eval()
        for batch in self.batches(dataset, shuffle=True):
            self.apply(batch)[0].backward()
            optimiser.step()
            optimiser.zero_grad()
            if schedule:
                schedule.step()

    @torch.no_grad()
    def plain_round(self, datasets):
        """Federated averaging as one would write it, with nothing stored and nobody paid."""
        parameters = self.trained()
        start, mean = [one.clone() for one in parameters], [torch.zeros_like(one) for one in parameters]
        for dataset in datasets:
            with torch.enable_grad():
                self.epoch(dataset, torch.optim.AdamW(parameters, 1e-4, fused=True))
            for parameter, before, total in zip(parameters, start, mean, strict=True):
                total.add_(parameter, alpha=1 / len(datasets))
                parameter.copy_(before)
        for parameter, total in zip(parameters, mean, strict=True):
            parameter.copy_(total)

    @torch.no_grad()
    def accuracy(self, dataset):
        self.model.eval()
        right = ((self.apply(batch)[1].argmax(1) == batch["labels"]).sum() for batch in self.batches(dataset))
        return int(sum(right)) / len(dataset)

    def federate(self, out, **keywords):
        from finetune import federate

        return federate(self.model, self.clients, out, **{"test": self.test} | self.settings | keywords)


def minilm(seed=0):
    import finetune

    clients, test, _, _ = finetune.make_data(seed)
    return Task(finetune.make_model(seed), clients, test, {"batch_size": 16, "collate": finetune.collate})


def distilgpt2(clients=10, tests=32):
    """Each client has 16 sequences of 64 tokens of WordNet's definitions."""
    name, lines = "distilbert/distilgpt2", Path("/usr/share/wordnet/data.verb").read_text().splitlines()[29:4000]
    tokeniser = transformers.AutoTokenizer.from_pretrained(name)
    texts = np.random.default_rng(0).permutation([line.split("| ")[1].strip() + "\n" for line in lines]).tolist()
    tokens = torch.tensor(np.concatenate(tokeniser(texts)["input_ids"]))
    examples = [{"input_ids": one, "labels": one} for one in tokens.split(64)[:-1]]
    torch.manual_seed(0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(name), lora)
    owned = {f"site-{n}": examples[128 + 16 * n : 144 + 16 * n] for n in range(clients)}
    return Task(model, owned, examples[:tests], {"batch_size": 4, "collate": None})


def resnet18(data):
    """CIFAR-10 at 96 pixels. The head is first fitted to the pretrained features of 1,000 other images."""
    import timm

    from entire.data.corpus import load_images

    corpus = load_images("cifar-10", data and data / "cifar-10")
    torch.manual_seed(0)
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=10).eval()

    def enlarged(examples, rows):
        images, labels = torch.from_numpy(examples.inputs[rows]), torch.from_numpy(examples.targets[rows])
        return nn.functional.interpolate(images, 96, mode="bilinear"), labels

    images, labels = enlarged(corpus.train, slice(-1000, None))
    with torch.no_grad():
        features = torch.cat([model.global_pool(model.forward_features(some)) for some in images.split(100)])
    optimiser = torch.optim.AdamW(model.fc.parameters(), 1e-2)
    for _ in range(200):
        nn.functional.cross_entropy(model.fc(features), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
    rng, targets = np.random.default_rng(0), corpus.train.targets[:-1000]
    mixes = [np.where((targets - n) % 10 < 3, 10.0, 1.0) for n in range(10)]
    rows = [rng.choice(len(targets), 128, replace=False, p=mix / mix.sum()) for mix in mixes]
    clients = {f"site-{n}": TensorDataset(*enlarged(corpus.train, own)) for n, own in enumerate(rows)}
    return Task(model, clients, TensorDataset(*enlarged(corpus.test, slice(1000))), {"batch_size": 32, "collate": None})


def in_one_place(task, validation, epochs=6):
    """The test accuracy, with the epoch and the rate (of 2e-3, 5e-3 and 1e-2) that do best on validation examples."""
    pooled, figures = [example for dataset in task.clients.values() for example in dataset], []
    optimiser = torch.optim.AdamW(task.trained(), 1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, epochs * len(task.batches(pooled)))
    for _ in range(epochs):
        task.epoch(pooled, optimiser, schedule)
        figures.append((task.accuracy(validation), [one.detach().clone() for one in task.trained()]))
    for parameter, best in zip(task.trained(), max(figures, key=lambda one: one[0])[1], strict=True):
        parameter.data = best
    return task.accuracy(task.test)


def text(arguments):
    from finetune import make_data

    header("seed", "cheats", "one place", "federated", "failed, of delivered, and pay kept", "ledger", "its bound")
    for seed, cheats in [(0, {"noise": 0.1}), *((seed, {}) for seed in range(arguments.seeds))]:
        (*_, validation, reference), task = make_data(seed), minilm(seed)
        central = "" if cheats else f"{in_one_place(minilm(seed), validation):.1%}"
        with tempfile.TemporaryDirectory() as out:
            result = task.federate(out, reference=reference, seed=seed, cheats=cheats, evaluate_every=100)
            size = Path(out, "ledger.sqlite").stat().st_size
        doubted = [one for one in result.statement.clients if one.failed]
        caught = [f"{one.client} ({one.status}): {one.failed} of {one.delivered}, {one.earned}" for one in doubted]
        bound = (len(task.clients) + 5) * sum(one.nbytes for one in task.trained()) + 2e6
        told = [warning for warning in result.warnings if "cheat by" in warning]
        sizes = (f"{one / 1e6:.1f} MB" for one in (size, bound))
        row(seed, *told or ["none"], central, f"{result.accuracy:.1%}", "; ".join(caught), *sizes)


def images(arguments):
    task = resnet18(arguments.data)
    with tempfile.TemporaryDirectory() as out:
        result = task.federate(out, evaluate_every=100)
    header("accuracy at the start", "at the end", "suspended")
    suspended = sum(one.status == "suspended" for one in result.statement.clients)
    row(f"{result.start_metrics['accuracy']:.1%}", f"{result.accuracy:.1%}", suspended)


def language(_):
    header("who", "clients", "test sequences", "perplexity", "peak MB", "over the plain loop")
    plain = None
    for who, clients, tests in [("plain", 5, 4), ("entire", 5, 4), ("entire", 40, 128)]:
        _, memory, output = timed([sys.executable, __file__, "measured", "--case", who, str(clients), str(tests)])
        plain = plain or memory
        row(who, clients, tests, output.strip(), f"{memory:.0f}", f"{memory / plain:.2f}")


def measured(arguments):
    """The process whose memory `language` reads."""
    task = distilgpt2(*map(int, arguments.case[1:]))
    if arguments.case[0] == "plain":
        for _ in range(2):
            task.plain_round(list(task.clients.values())[:2])
        task.model.eval()
        with torch.no_grad():
            print(f"{math.exp(np.mean([task.apply(batch)[0].item() for batch in task.batches(task.test)])):.0f}")
        return
    with tempfile.TemporaryDirectory() as out:
        result = task.federate(out, rounds=2, evaluate_every=2)
    print(f"{result.start_metrics['perplexity']:.0f} to {result.metrics['perplexity']:.0f}")


def rounds(arguments):
    """After each of our rounds a plain loop makes the same clients' updates. The first round warms both up."""
    header("model", "updates", "entire", "plain loop", "ratio")
    makers = {"MiniLM": minilm, "distilgpt2": distilgpt2, "resnet18": lambda: resnet18(arguments.data)}
    for name, make in makers.items():
        updates, ours, plain = np.sum(_interleaved(make(), make())[1:], axis=0)
        row(name, int(updates), f"{ours:.1f} s", f"{plain:.1f} s", f"{ours / plain:.2f}")


def _interleaved(task, twin):
    times, marks, datasets = [], [0.0], list(twin.clients.values())
    with tempfile.TemporaryDirectory() as out:

        def on_round(_):
            ours = time.perf_counter() - marks[-1]
            with contextlib.closing(sqlite3.connect(Path(out, "ledger.sqlite"))) as ledger:
                *_, (body,) = ledger.execute("SELECT body FROM entries WHERE kind = 'invited'")
            start, invited = time.perf_counter(), json.loads(body)["indexes"]
            twin.plain_round([datasets[index] for index in invited])
            marks.append(time.perf_counter())
            times.append((len(invited), ours, marks[-1] - start))

        task.federate(out, test=None, rounds=5, on_round=on_round)
    return times


def main():
    parts, options = {part.__name__: part for part in (text, language, images, rounds, measured)}, parser(__doc__)
    options.add_argument("part", choices=parts)
    options.add_argument("--seeds", type=int, default=2)
    options.add_argument("--case", nargs=3, help="for `measured`: who, the clients and the test sequences")
    arguments = options.parse_args()
    transformers.logging.set_verbosity_error()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
