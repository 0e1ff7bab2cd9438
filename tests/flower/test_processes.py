import http.client
import ssl

import psutil
import pytest

import entire
from local_federation import HOST, LocalFederation, write_digits


def status_of_a_control_call(federation, port):
    trust = ssl.create_default_context(cafile=federation.folder / "server.crt")
    connection = http.client.HTTPSConnection(HOST, port, context=trust, timeout=60)
    connection.request("POST", "/v1/control/list-runs", b"", {"Content-Type": "application/protobuf"})
    return connection.getresponse().status


@pytest.mark.slow
def test_the_flower_app_on_stock_nodes_trains_and_pays(tmp_path):
    names, settings = ["north", "east"], 'market = { clients = 2, costs = [1], costs_per = "round" }\n'
    with LocalFederation(tmp_path) as federation:
        data = write_digits(tmp_path, names)
        (federation.app / "entire.toml").write_text(f"{settings}contracts.budget = 4\ntraining.rounds = 2\n")
        federation.start_link()
        ports = (federation.port, federation.gate_port)
        assert [status_of_a_control_call(federation, port) for port in ports] == [200, 403]
        keys = {name: federation.make_key(name) for name in names}
        for name in names:
            federation.start_node(name, cost_per_round=1, data=data[name])
        federation.finish(federation.submit(out=str(tmp_path / "real")))
        family = [member for process in federation.processes.values() for member in (process, *process.children(True))]
        sockets = [socket for process in federation.processes.values() for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in psutil.wait_procs(family, timeout=5)[1])
    accounts = entire.statement(tmp_path / "real").clients
    assert {one.name: (one.public_key, one.earned) for one in accounts} == {name: (keys[name], 2) for name in names}
    for name in names:
        assert entire.verify(tmp_path / "real", receipts=tmp_path / f"{name}.jsonl").earned == 2
