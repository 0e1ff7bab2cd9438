"""Fault drills on a real Flower deployment on loopback. Each checks the books and prints one row."""

import argparse
import contextlib
import json
import os
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import psutil

import entire
from measure import HERE, header, row
from slow_line import SlowLine

sys.path.append(str(HERE.parent / "examples"))
from entire.flower.versions import OFFLINE
from local_federation import LocalFederation, RunFailedError, wait_until, write_digits

NAMES = ["north", "east", "south"]
PRICE = 2


class Drill(LocalFederation):
    """Three nodes, all invited to every round, and a budget with nothing to spare."""

    def __init__(self, folder, deadline):
        super().__init__(folder)
        self.deadline = deadline

    def begin(self, rounds, settings="", share=1, **faults):
        self.out, self.rounds, self.faults = self.folder / "run", rounds, faults
        self.data = write_digits(self.folder, [*NAMES, "reference"])
        shutil.copy(HERE / "drill_app.py", self.app)
        project = self.app / "pyproject.toml"
        project.write_text(project.read_text().replace('"app:', '"drill_app:'))
        (self.app / "entire.toml").write_text(
            f'market = {{ clients = 3, costs = [{PRICE}], costs_per = "round" }}\n'
            f"contracts.budget = {3 * PRICE * rounds * share}\n"
            f"training.rounds = {rounds}\nfederation.round_seconds = {self.deadline}\n{settings}"
        )
        self.start_link()
        for name in NAMES:
            self.make_key(name)
            self.launch(name)
        self.start_run()

    def start_run(self):
        self.run_id = self.submit(out=str(self.out), reference=self.data["reference"])

    def launch(self, name):
        self.start_node(name, cost_per_round=PRICE, data=self.data.get(name, ""), **self.faults.get(name, {}))

    def entries(self, kind, run=None):
        with contextlib.closing(sqlite3.connect((run or self.out) / "ledger.sqlite")) as ledger:
            return [json.loads(body) for (body,) in ledger.execute("SELECT body FROM entries WHERE kind = ?", (kind,))]

    def midway(self, number):
        """Wait until a node works on this round, and return what is committed by then."""
        self.await_in_run(lambda: number in [notice.get("round") for notice in self.receipts("north")])
        return self.entries("round ended")

    def await_rounds(self, count):
        self.await_in_run(lambda: self.receipts("north") and len(self.entries("round ended")) >= count)

    def await_in_run(self, condition):
        wait_until(lambda: condition() or self.seems_over(self.run_id), "a round", seconds=900, pause=0.05)
        if not condition():
            self.finish(self.run_id)
            raise RunFailedError("The run ended before the drill was done.")

    def check(self, committed=(), cheats=()):
        """The promises that every drill must keep. Returns what went unpaid, by (name, round)."""
        self.finish(self.run_id)
        statement = entire.statement(self.out)
        assert statement.finished and statement.rounds_completed == self.rounds
        assert sum(account.earned for account in statement.clients) == statement.spent <= statement.budget
        ended, names = self.entries("round ended"), [account.name for account in statement.clients]
        assert ended[: len(committed)] == list(committed)
        assert {account.name for account in statement.clients if account.held} == set(cheats)
        assert len(names) == 3
        self.call("entire", "verify", str(self.out))
        for index, account in enumerate(statement.clients):
            paid, receipts = [one["round"] for one in ended if index in one["delivered"]], self.receipts(account.name)
            assert len(paid) == len(set(paid)) == account.delivered == (account.earned + account.held) / PRICE
            assert set(paid) <= {notice.get("round") for notice in receipts}
            assert (float(receipts[-1]["earned"]), float(receipts[-1]["held"])) == (account.earned, account.held)
        self.summary = f"{self.rounds} rounds; paid {statement.spent.normalize():f} of {statement.budget.normalize():f}"
        committed_attempts = {(one["round"], one["attempt"]) for one in ended}
        void = [one for one in self.entries("invited") if (one["round"], one["attempt"]) not in committed_attempts]
        unpaid = {(names[index], one["round"]): ("void", None) for one in void for index in one["indexes"]}
        for one in ended:
            for group in one.get("unpaid", []):
                outcome = (group["outcome"], group["reason"])
                unpaid |= {(names[index], one["round"]): outcome for index in group["indexes"]}
        return unpaid


def bad_nodes(drill):
    drill.begin(6, east={"fault_2": "slow"}, south={"fault_4": "raise", "fault_5": "shape"}, north={"fault_5": "nan"})
    drill.make_key("stranger", register=False)
    drill.launch("stranger")
    unpaid = drill.check()
    expected = {
        "a node slower than the deadline": (("east", 2), "missed"),
        "a handler that raises": (("south", 4), "missed"),
        "a reply with NaN": (("north", 5), "rejected"),
        "a reply of the wrong shape": (("south", 5), "rejected"),
    }
    assert {key: outcome for key, (outcome, _) in unpaid.items()} == dict(expected.values()), unpaid
    for name, (key, _) in expected.items():
        row(name, f"{unpaid[key][0]} ({unpaid[key][1]}), unpaid", drill.summary)
    assert not drill.receipts("stranger")
    assert drill.processes["stranger"].poll()
    row("an unregistered key", "turned away by the SuperLink, and never offered the menu", drill.summary)


def slow_lines(drill):
    """In round 2 two uploads are slow. In round 3 an invitation is withdrawn while its node is still fetching it."""
    lines = {name: SlowLine(drill.gate_port) for name in NAMES}
    drill.begin(4, **{name: {"port": line.port} for name, line in lines.items()})
    for ended, faults in enumerate([{"east": "stall", "south": "trickle"}, {"north": "deaf"}, {}], 1):
        drill.await_rounds(ended)
        for name, line in lines.items():
            line.fault = faults.get(name)
    unpaid, seconds = drill.check(), drill.entries("round ended")[1]["seconds"]
    assert unpaid == dict.fromkeys([("east", 2), ("south", 2), ("north", 3)], ("missed", "no reply in time")), unpaid
    assert lines["east"].slowed and lines["south"].slowed
    assert drill.deadline < seconds < drill.deadline + 5, seconds
    row("a stalled and a trickling upload", f"both missed, the third node paid, after {seconds:.1f} s", drill.summary)
    row("a stalled download", "it missed that round, and delivered the next", drill.summary)


def killed_node(drill):
    drill.begin(14)
    committed = drill.midway(2)
    drill.kill("north")
    killed, heard = time.monotonic(), len(drill.receipts("north"))

    def rejoined():
        if "north" not in drill.processes or drill.processes["north"].poll() is not None:
            drill.launch("north")
        return len(drill.receipts("north")) > heard

    wait_until(rejoined, "the node to rejoin", pause=5)
    away, unpaid = time.monotonic() - killed, drill.check(committed)
    assert {name for name, _ in unpaid} == {"north"}
    assert ("north", drill.rounds) not in unpaid
    row(
        "a node killed with SIGKILL",
        f"missed {len(unpaid)} rounds unpaid; back under its key after {away:.0f} s",
        drill.summary,
    )


def killed_server(drill):
    drill.begin(3)
    committed = drill.midway(2)
    (server,) = (one for one in drill.processes["link"].children(True) if "flwr-serverapp" in " ".join(one.cmdline()))
    server.kill()
    drill.start_run()
    before, committed = committed, drill.midway(3)
    assert committed[: len(before)] == before
    orphans = drill.processes["link"].children(recursive=True)
    drill.processes["link"].kill()
    drill.processes["link"].wait()
    for orphan in psutil.wait_procs(orphans, timeout=20)[1]:
        orphan.kill()
    drill.start_link()
    drill.start_run()
    unpaid = drill.check(committed)
    assert unpaid == {(name, number): ("void", None) for name in NAMES for number in (2, 3)}, unpaid
    row("the ServerApp killed mid-round", "started again, it voided round 2 and repeated it", drill.summary)
    row("the SuperLink killed mid-round", "restarted with the run, it voided round 3 and repeated it", drill.summary)


def cheating_node(drill):
    drill.begin(8, south={"fault": "noise"})
    assert not drill.check(cheats=["south"])
    (south,) = (account for account in entire.statement(drill.out).clients if account.name == "south")
    assert (south.status, south.earned) == ("suspended", 0)
    assert "suspended" in [notice["event"] for notice in drill.receipts("south")]
    row("a node that sends noise", f"suspended after {south.delivered} updates, all their pay held", drill.summary)


def private_rounds(drill):
    """Each node is invited to about every other round, and notes the time that each invitation bears."""
    dates = drill.folder / "dates"
    settings = 'privacy = { epsilon = 8, insecure_repeatable = true }\ncontracts.budget_rule = "expected"'
    drill.begin(4, settings, share=0.5, **{name: {"dates": str(dates)} for name in NAMES})
    drill.finish(drill.run_id)
    cohorts, beat = [len(one["indexes"]) for one in drill.entries("invited")], 1.1 * drill.deadline + 10
    assert sum(account.delivered for account in entire.statement(drill.out).clients) == sum(cohorts)
    starts = [dated - beat * number for number, dated in map(json.loads, dates.read_text().splitlines())]
    spread = max(starts) - min(starts)
    assert len(set(cohorts)) > 1 and len(starts) == sum(cohorts) and spread < 0.5, (cohorts, starts)
    row("private rounds", f"cohorts of {cohorts}, all dated within {spread:.3f} s of a {beat:g} s beat", "4 rounds")


def adapter(drill):
    """All bytes on one node's line in the middle round of three, with those of TLS, HTTP and polling."""
    from drill_adapter import make_model

    shutil.copy(HERE / "drill_adapter.py", drill.app)
    with (drill.app / "app.py").open("a") as app:
        app.write("from drill_adapter import make_model\n")
    line = SlowLine(drill.gate_port)
    drill.begin(3, 'training.aggregator = "memory"', north={"port": line.port})

    def mark(ended):
        drill.await_rounds(ended)
        return len(line.carried)

    pieces, tensors = slice(mark(1), mark(2)), list(make_model().parameters())
    assert not drill.check()
    trained, frozen = (sum(one.nbytes for one in tensors if one.requires_grad == trains) for trains in (True, False))
    down, up = (sum(size for to, size in line.carried[pieces] if to == way) for way in ("down", "up"))
    assert max(down, up) < 1.1 * trained, (down / trained, up / trained)
    row(
        f"an adapter of {trained / 1e6:.2f} MB on {frozen / 1e6:.0f} MB of frozen weights",
        f"a round carries {down / trained:.3f} times its size down, and {up / trained:.3f} times up",
        drill.summary,
    )


def overhead(drill):
    drill.begin(8)
    assert not drill.check()
    ours = statistics.median(one["seconds"] for one in drill.entries("round ended")[1:])
    drill.finish(drill.submit(out=str(drill.folder / "fedavg")))
    theirs = statistics.median(json.loads((drill.folder / "fedavg").read_text())[1:])
    row(
        "a round beside Flower's FedAvg",
        f"median {ours:.1f} s against {theirs:.1f} s: {ours / theirs:.2f} times",
        drill.summary,
    )


def memory(drill):
    """Too many nodes for real processes: a grid in this process makes each reply when it is pulled."""
    from cryptography.hazmat.primitives.asymmetric import ec
    from flwr.app import Message
    from flwr.proto.node_pb2 import NodeInfo
    from flwr.supercore.primitives.asymmetric import public_key_to_bytes
    from flwr.supercore.task_identity import TaskIdentity
    from torch import nn

    import entire.flower
    from entire.flower import messages

    model = nn.Linear(1000, 1000)
    changes = {"all": nn.utils.parameters_to_vector(model.parameters()).detach().numpy()}
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    class Grid:
        def __init__(self, count):
            keys = (public_key_to_bytes(ec.generate_private_key(ec.SECP384R1()).public_key()) for _ in range(count))
            self.nodes, self.sent = [NodeInfo(node_id=n, public_key=key, name="n") for n, key in enumerate(keys, 2)], []

        def get_nodes(self):
            return self.nodes

        def push_messages(self, pushed):
            pushed[0].content = messages.pack(None)
            pushed[0].metadata.__dict__["_message_id"] = str(len(self.sent))
            self.sent.append(pushed[0])
            return [pushed[0].metadata.message_id]

        def pull_messages(self, ids):
            return [
                Message(
                    messages.pack(messages.Choice(item=0, examples=1), changes=changes), reply_to=self.sent[int(ids[0])]
                )
            ]

    peaks = {}
    for count in (2, 20, 200):  # The first run pays for the imports.
        config = drill.folder / "entire.toml"
        config.write_text(
            f"market = {{ clients = {count}, costs = [1] }}\ncontracts.budget = {count}\ntraining.rounds = 1"
        )
        tracemalloc.start()
        assert entire.flower.serve(Grid(count), model, config=config, out=drill.folder / str(count)).updates == count
        peaks[count] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    row(
        "server heap with 4 MB replies",
        f"{peaks[20]:.0f} MB for 20 nodes, {peaks[200]:.0f} MB for 200",
        "in one process",
    )


def main():
    faults = (bad_nodes, cheating_node, slow_lines, killed_node, killed_server)
    drills = {drill.__name__: drill for drill in (*faults, private_rounds, adapter, overhead, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=drills)
    parser.add_argument("--deadline", type=float, default=40, help="in seconds; a busy machine needs more")
    arguments = parser.parse_args()
    names = arguments.only or drills
    os.environ.update(OFFLINE)
    header("drill", "what happened", "the run")
    for name in names:
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-"))
        with Drill(folder, arguments.deadline) as drill:
            try:
                drills[name](drill)
            except Exception as error:
                error.add_note(f"The logs are in {folder}.")
                raise
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
