"""Where a run's processor time goes: in the reference, with a replayed module, and with many tiny clients.

python benchmarks/parts.py [reference|own|tiny ...] [--data FOLDER] [--clients 10000]

Each part's calls are timed on their own thread's clock, less the parts that they call. Each case has its own process.
"""

import json
import sys
import tempfile
import threading
import time
from collections import Counter
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name

from measure import data_settings, flags, header, parser, row, timed

PARTS = {
    "the clients' steps": [
        "torch.fast.compiled:CompiledKernel.changes",
        "torch.trainer:PlainTrainer.train",
        "torch.fast.trainer:CompiledTrainer.planned",
    ],
    "the screen": [
        *(f"screening.examiner:Examiner.{one}" for one in ("open_round", "prepare", "examine", "close_round")),
        "screening.screen:judge",
        "screening.screen:Screen._decided",
    ],
    "validating, adding and stepping": [
        "server.intake:Intake._walked",
        *(f"server.global_model:GlobalModel.{one}" for one in ("correction", "add", "advance", "keep")),
    ],
    "the ledger": [
        "ledger.state:StoredState.flush",
        "ledger.paymaster:Paymaster.open_round",
        "server.coordinator:Coordinator._commit",
    ],
    "evaluating": ["server.coordinator:Coordinator._measure"],
    "the rest of the rounds": ["server.coordinator:Coordinator.run"],
}
spent, calling = Counter(), threading.local()


def clocked(part, function):
    @wraps(function)
    def call(*arguments, **named):
        stack, started = vars(calling).setdefault("stack", [0.0]), time.thread_time()
        stack.append(0.0)
        try:
            return function(*arguments, **named)
        finally:
            seconds = time.thread_time() - started
            spent[part] += seconds - stack.pop()
            stack[-1] += seconds

    return call


def run(arguments):
    from entire.core.processes import loading_modules

    with loading_modules():
        import torch  # noqa: F401

        spent["importing PyTorch"] = time.process_time()
        from entire.cli import main

        for part, names in PARTS.items():
            for name in names:
                module, _, path = name.partition(":")
                holder, _, function = path.rpartition(".")
                owner = resolve_name(f"entire.{module}:{holder}")
                setattr(owner, function, clocked(part, getattr(owner, function)))
    try:
        main(arguments)
    finally:
        spent["the rest, outside rounds"] = time.process_time() - spent.total()
        print("\n" + json.dumps(spent))


def main():
    from scale import write_examples

    options = parser(__doc__)
    options.add_argument("cases", nargs="*", default=["reference", "own", "tiny"])
    options.add_argument("--clients", type=int, default=10_000)
    given, found = options.parse_args(), {}
    with tempfile.TemporaryDirectory() as work:
        fashion, tiny = data_settings("fashion-mnist", given.data), Path(work, "tiny.npz")
        write_examples(tiny, given.clients)
        market = dict.fromkeys(("market.clients", "contracts.budget"), given.clients)
        cases = {
            "reference": fashion,
            "own": fashion | {"model.name": "own_models:Branching", "training.workers": 1},  # Forks are not timed.
            "tiny": market | {"data.file": str(tiny), "training.rounds": 20},
        }
        for case in given.cases:
            command = [sys.executable, __file__, "run", "--out", Path(work, case), "--json", *flags(cases[case])]
            found[case] = json.loads(timed(command)[2].splitlines()[-1])
    header("processor seconds", *found)
    for part in ("importing PyTorch", "the rest, outside rounds", *PARTS):
        row(part, *(f"{one.get(part, 0):.1f}" for one in found.values()))


if __name__ == "__main__":
    run(sys.argv[1:]) if sys.argv[1:2] == ["run"] else main()
