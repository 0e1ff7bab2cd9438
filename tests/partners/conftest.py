"""The commands for real partners, with the network replaced by a grid in this process."""

from contextlib import nullcontext
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.proto.node_pb2 import NodeInfo

from entire.flower.node.home import Home
from entire.flower.node.partner import Partner
from entire.ledger.roster import Roster, digest
from hospitals import patients

JOB = """
market = { clients = 2, costs = [10], costs_per = "round" }
contracts = { budget = 60, currency = "EUR", currency_decimals = 2 }
data = { label = "grade", label_threshold = 0, missing = [-9] }
training.rounds = 3
federation = { address = "127.0.0.1:1", signup_seconds = 0.01, round_seconds = 0.01 }
"""


class Programme:
    """`changes` are settings for the operator's commands. `spoil` may change each message on its way to a node."""

    def __init__(self, cli, grid):
        self.cli, self.grid, self.changes, self.told = cli, grid, {}, []
        self.spoil = lambda name, message: None
        grid.nodes.clear()
        grid.app = self._deliver
        Path("job.toml").write_text(JOB)
        for seed, name in enumerate("abc"):
            patients(80, seed).to_csv(f"{name}.csv", index=False)

    def invite(self, name, *options):
        return self.cli(
            "invite", "job.toml", name, "--out", "run", "--to", f"{name}.json", "--force", *options, **self.changes
        )

    def join(self, name, *options, cost=10):
        return self.cli("join", f"{name}.json", "--data", f"{name}.csv", "--cost", cost, "--home", name, *options)

    def gather(self, names="ab", *options):
        for name in names:
            for done in (self.invite(name), self.join(name, "--yes", *options)):
                assert done.code == 0, done.err
        return self

    def serve(self, **changes):
        return self.cli("serve", "job.toml", "--out", "run", "--json", **self.changes | changes)

    def status(self, folder="run"):
        return self.cli("status", folder, "--json").json

    def column(self, key):
        return {one["name"]: one[key] for one in self.status()["partners"]}

    def connect(self, home, tell, stay):
        invitation, key = home.invitation, home.key().public_key()
        line = key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        Roster(Path("run")).admit(invitation.token, digest(invitation.signature), line)
        pem, name = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo), invitation.name
        self.grid.nodes[name] = NodeInfo(node_id=ord(name), public_key=pem, name=name)
        self.grid.configs[name] = name

    def _deliver(self, message, context):
        self.spoil(context.node_config, message)
        return Partner(Home(Path(context.node_config)), self.told.append).answer(message)


@pytest.fixture
def programme(cli, grid, monkeypatch):
    made = Programme(cli, grid)

    def link(folder, address, roster, own_key):
        made.roster = roster
        return nullcontext(grid)

    monkeypatch.setattr("entire.flower.node.joining.run_node", made.connect)
    monkeypatch.setattr("entire.flower.server.programme.embedded_link", link)
    monkeypatch.setattr("entire.flower.server.programme._RETRY_SECONDS", 0.02)
    monkeypatch.setattr("entire.cli.partners._log_to_the_terminal", lambda level: None)
    return made
