"""Use the trained model without entire."""

import json
from pathlib import Path
from types import SimpleNamespace

import torch
from pump_model import make_model
from safetensors.torch import load_file

preprocessing = json.loads(Path("run/preprocessing.json").read_text(encoding="utf-8"))
pump = {"kind": "piston", "temperature": 75.0, "vibration": 5.5, "hours": 8000}

inputs = []
for feature in preprocessing["features"]:
    value = pump[feature["column"]]
    if "categories" in feature:
        inputs += [float(value == category) for category in feature["categories"]]
    else:
        inputs.append((value - feature["mean"]) / feature["deviation"])

classes = preprocessing["label"]["categories"]
model = make_model(SimpleNamespace(input_shape=(len(inputs),), outputs=len(classes)))
model.load_state_dict(load_file("run/model.safetensors"))
print("This pump is", classes[model.eval()(torch.tensor([inputs])).argmax()])
