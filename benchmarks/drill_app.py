"""The app that `entire init --flower` writes, with faults to order, and Flower's FedAvg beside it."""

import json
import time
from pathlib import Path

import numpy as np
import torch
from app import load_examples, main, make_model
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import entire.flower
from entire.flower.messages import arrays_of, as_sent


def faults(message, context, call_next):
    """A node's setting `fault_3="nan"` spoils its reply to round 3, and `fault` every reply."""
    if message.metadata.message_type != "train.entire":
        return call_next(message, context)
    number = json.loads(json.loads(message.content["body"]["json"])["notice"]["receipt"])["round"]
    if "dates" in context.node_config:
        with Path(context.node_config["dates"]).open("a") as file:
            file.write(json.dumps([number, message.metadata.created_at]) + "\n")
    fault, reply = (
        context.node_config.get(f"fault_{number}", context.node_config.get("fault")),
        call_next(message, context),
    )
    if fault == "slow":
        time.sleep(message.metadata.ttl / 2)  # One deadline: late for this round, free again for the next.
    elif fault == "raise":
        raise RuntimeError("a drill")
    elif fault == "noise":
        change = arrays_of(reply.content, "changes")["all"]
        noise = np.random.default_rng().normal(0, change.std(), change.shape)
        reply.content["changes"]["all"] = as_sent(noise.astype(np.float32))
    elif fault:
        change = arrays_of(reply.content, "changes")["all"]
        reply.content["changes"]["all"] = as_sent(change * np.float32("nan") if fault == "nan" else change[1:])
    return reply


client = ClientApp(mods=[faults])
entire.flower.add_handlers(client, model=make_model, data=lambda node: load_examples(node["data"]))


@client.train()
def train_for_fedavg(message, context):
    model, dataset = make_model(), load_examples(context.node_config["data"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    for _ in range(2):
        for rows in torch.randperm(len(dataset)).split(30):
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(dataset[rows][0]), dataset[rows][1]).backward()
            for parameter in model.parameters():
                parameter.data -= 0.01 * parameter.grad
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(dataset)})}
    return Message(RecordDict(content), reply_to=message)


server = ServerApp()


@server.main()
def either(grid, context):
    out = Path(context.run_config["out"])
    if out.name != "fedavg":
        main(grid, context)
        return
    ends = []
    FedAvg(fraction_evaluate=0, min_available_nodes=3).start(
        grid, ArrayRecord(make_model().state_dict()), num_rounds=8, evaluate_fn=lambda *_: ends.append(time.monotonic())
    )
    out.write_text(json.dumps(np.diff(ends).tolist()))
