"""Whole runs on a GPU, beside the same runs on two cores of its host."""

import torch

from measure import data_settings, header, parser, row, whole_run

CASES = {
    "MLP": {},
    "MLP, `full`, 50 rounds": {"contracts.mechanism": "full", "training.rounds": 50},
    "CNN, IID, 30 rounds": {"model.name": "cnn", "data.partition": "iid", "training.rounds": 30},
}


def main():
    fashion = data_settings("fashion-mnist", parser(__doc__).parse_args().data)
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    header("run", "device", "updates", "seconds", "outside the rounds", "ms an update in the rounds", "accuracy")
    for name, changes in CASES.items():
        for device in ("cpu", "cuda"):
            seconds, _, result = whole_run(fashion | changes | {"training.device": device})
            updates, rounds = result["updates"], result["train_seconds"]
            times = f"{seconds:.1f}", f"{seconds - rounds:.1f}", f"{1000 * rounds / updates:.2f}"
            row(name, device, f"{updates:,}", *times, f"{result['metrics']['accuracy']:.1%}")


if __name__ == "__main__":
    main()
