import http.client
import json
import os
import runpy
import ssl
from dataclasses import replace

import psutil
import pytest
import torch
from safetensors.torch import load_file

import entire
import local_federation
from entire.ledger.keys import fingerprint
from local_federation import HOST, NGINX, NO_NGINX, LocalFederation, RunFailedError, write_digits
from support import posted


def books(folder):
    assert posted(folder, "period opened")[0]["settings"]["training"]["aggregator"] == "drift"
    return posted(folder, "invited"), [(one["delivered"], one["pay"]) for one in posted(folder, "round ended")]


def status_of_a_control_call(federation, port):
    trust = ssl.create_default_context(cafile=federation.folder / "server.crt")
    connection = http.client.HTTPSConnection(HOST, port, context=trust, timeout=60)
    connection.request("POST", "/v1/control/list-runs", b"", {"Content-Type": "application/protobuf"})
    return connection.getresponse().status


@pytest.mark.slow
@pytest.mark.skipif(NGINX is None and "CI" not in os.environ, reason=NO_NGINX)
def test_real_nodes_give_the_simulators_invitations_statement_and_model(tmp_path):
    costs = {"north": 1, "east": 2, "south": 5}
    with LocalFederation(tmp_path) as federation:
        data = write_digits(tmp_path, [*costs, "test", "reference"])
        federation.start_link()
        ports = (federation.port, federation.gate_port)
        assert [status_of_a_control_call(federation, port) for port in ports] == [200, 403]
        keys = {name: federation.make_key(name) for name in costs}
        for name, cost in costs.items():
            federation.start_node(name, cost_per_round=cost, data=data[name])
        federation.finish(federation.submit(out=str(tmp_path / "real"), test=data["test"], reference=data["reference"]))
        family = [member for process in federation.processes.values() for member in (process, *process.children(True))]
        sockets = [socket for process in federation.processes.values() for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in psutil.wait_procs(family, timeout=5)[1])

    app = runpy.run_path(str(tmp_path / "app" / "app.py"))
    torch.manual_seed(0)
    simulated = entire.train(
        app["make_model"](),
        {fingerprint(keys[name]): app["load_examples"](data[name]) for name in costs},
        entire.design(entire.Market([5, 10, 25], 3), 50),
        costs={fingerprint(keys[name]): 5 * cost for name, cost in costs.items()},
        out=tmp_path / "simulated",
        # A loss of our own keeps the simulator on the plain path, which is the one that nodes take.
        loss=lambda outputs, targets: torch.nn.functional.cross_entropy(outputs, targets),
        reference=app["load_examples"](data["reference"]),
        rounds=5,
        currency="EUR",
        currency_decimals=2,
    ).statement
    real = entire.statement(tmp_path / "real")
    assert books(tmp_path / "real") == books(tmp_path / "simulated")
    assert replace(real, clients=tuple(replace(one, name=None, public_key=None) for one in real.clients)) == simulated
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("real", "simulated")), atol=1e-6, rtol=0
    )
    for account in real.clients:
        assert account.public_key == keys[account.name]
        assert federation.receipts(account.name)[-1]["earned"] == str(account.earned)


def test_without_nginx_the_example_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(local_federation, "NGINX", None)
    with pytest.raises(RunFailedError, match="apt-get install nginx"):
        local_federation.main()


@pytest.mark.slow
@pytest.mark.skipif(NGINX is None and "CI" not in os.environ, reason=NO_NGINX)
def test_an_app_that_is_refused_and_a_run_that_fails_both_give_their_cause(tmp_path):
    with LocalFederation(tmp_path) as federation:
        federation.start_link()
        with pytest.raises(RunFailedError, match="misspelt"):
            federation.submit(misspelt=1)
        (federation.app / "app.py").write_text('server = client = None\nraise ValueError("the cause")')
        with pytest.raises(RunFailedError, match=r"(?s)the cause.*finished:failed"):
            federation.finish(federation.submit(out="unused"))


@pytest.mark.slow
@pytest.mark.skipif(NGINX is None and "CI" not in os.environ, reason=NO_NGINX)
def test_a_real_node_joins_in_the_second_period_another_leaves_and_all_receipts_verify(tmp_path):
    out, settings = tmp_path / "run", 'market = { clients = 2, costs = [1], costs_per = "round" }\n'
    settings += "contracts.budget = 2\ntraining.rounds = 1\n"
    with LocalFederation(tmp_path) as federation:

        def run_period(joining, further="", **node):
            for name in joining:
                federation.make_key(name, register=False)
                register = ("flwr", "supernode", "register", f"{name}.pub", "here", "--name", name, "--format", "json")
                ids[name] = str(json.loads(federation.call(*register))["node-id"])
                federation.start_node(name, cost_per_round=1, data=data[name], **node)
            (federation.app / "entire.toml").write_text(settings + further)
            federation.finish(federation.submit(out=str(out)))

        data, ids = write_digits(tmp_path, ["stays", "leaves", "joins"]), {}
        federation.start_link()
        run_period(["stays", "leaves"])
        entire.pay(out, tmp_path / "paid.csv")
        federation.kill("leaves")
        federation.call("flwr", "supernode", "unregister", ids["leaves"], "here")
        run_period(["joins"], "period = { number = 2, top_up = 2 }", operator_key=str(out / "operator.pub"))

    accounts = {one.name: (one.status, one.earned, one.paid) for one in entire.statement(out).clients}
    assert accounts == {"stays": ("active", 2, 1), "leaves": ("left", 1, 1), "joins": ("active", 1, 0)}
    for name, (_, earned, _) in accounts.items():
        alone = entire.verify(tmp_path / f"{name}.jsonl", key=out / "operator.pub")
        assert (alone.holds, alone.earned, alone.signed >= 3) == (True, earned, True)
        assert entire.verify(out, receipts=tmp_path / f"{name}.jsonl").holds
