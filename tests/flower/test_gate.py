"""The gate on a real socket, before an app that records what reaches it."""

import base64
import http.client
import socket
import ssl
import threading

import pytest
from starlette.requests import Request
from starlette.responses import Response

from entire import EntireError
from entire.flower import versions
from entire.flower.superlink import gate as module
from entire.flower.superlink.certificates import ensure_certificate
from local_federation import HOST, wait_until
from local_partners import free_port

NODE = {"flwr-package-version": "1.42.0", "flwr-public-key": base64.b64encode(b"known").decode()}
PULL = "/v1/fleet/pull-messages"
REFUSED = [
    "/v1/control/start-run",
    "/v1/runtime/pull-messages",
    "/entire/orders",
    "/docs",
    "/v1/fleet/get-fab",
    "/v1/fleet/register-node",
    "/v1/control/../fleet/pull-messages",
    "/openapi.json",
    "/v1/fleet",
    "/v1/fleet/",
    "//v1/control/start-run",
    "/v1//control/start-run",
    "/V1/FLEET/get-run",
    "/v1/%63ontrol/start-run",
    "/v1/fleet/../control/start-run",
    "/v1/fleet/%2e%2e/control/start-run",
    "/v1/fleet/..%2fcontrol%2fstart-run",
    "/v1/fleet/%252e%252e/control/start-run",
    "/v1/fleet/..;/control/start-run",
    "/v1/fleet/..\\control\\start-run",
    "/v1/fleet/get-run/../../control/start-run",
    "/v1/fleet/get-run%0a",
    "/v1/fleet/get-run%3f/../../control/start-run",
    "/v1/control/start-run?/v1/fleet/get-run",
    "/v1/control/start-run#/../../fleet/get-run",
    f"https://{HOST}/v1/control/start-run",
]


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """Yields `ask`, which gives the status and what reached the app."""
    reached, folder, port = [], tmp_path_factory.mktemp("gate"), free_port()

    async def recorder(scope, receive, send):
        request = Request(scope, receive)
        reached.append((str(request.url), len(await request.body())))
        await Response()(scope, receive, send)

    ensure_certificate(folder / "crt", folder / "key", f"{HOST}:{port}")
    app = module.Gate(recorder, module.FLEET_ROUTES, lambda key: key == b"known")
    server, trust = (
        module.gate_server(app, folder / "crt", folder / "key"),
        ssl.create_default_context(cafile=folder / "crt"),
    )
    thread = threading.Thread(target=server.run, args=([module.listening_socket(f"{HOST}:{port}")],))
    thread.start()
    wait_until(lambda: server.started, "the gate", pause=0.01)

    def ask(path, method="POST", body=b"", headers=NODE):
        reached.clear()
        connection = http.client.HTTPSConnection(HOST, port, context=trust, timeout=60)
        connection.request(method, path, body, headers)
        status = connection.getresponse().status
        connection.close()
        return status, list(reached)

    ask.connect = lambda: trust.wrap_socket(socket.create_connection((HOST, port), 20), server_hostname=HOST)
    yield ask
    server.should_exit = True
    thread.join()


@pytest.mark.parametrize("path", REFUSED)
def test_nothing_but_the_known_routes_gets_through(gate, path):
    status, reached = gate(path)
    assert (status in (400, 403), reached) == (True, [])


def test_a_known_route_arrives_plain_and_under_our_own_host_name(gate):
    assert gate(f"{PULL}?a=/../b", headers=NODE | {"Host": "elsewhere?"}) == (200, [(f"https://superlink{PULL}", 0)])
    assert gate(PULL, method="GET") == (403, [])


def test_a_piece_of_a_model_fits_and_more_does_not(gate):
    piece, route = 5 * 2**20 + 1000, "/v1/fleet/push-object"
    assert gate(route, body=bytes(piece))[1] == [(f"https://superlink{route}", piece)]
    assert gate(route, headers=NODE | {"Content-Length": str(7 * 2**20)}) == (413, [])
    assert gate(route, body=iter([bytes(5000)]), headers=NODE | {"flwr-public-key": ""}) == (413, [])


@pytest.mark.parametrize("version", ["", "1.41.0", "1.420.0", "2.0.0"])
def test_a_flower_that_was_not_tested_is_refused_on_either_side(gate, monkeypatch, version):
    assert gate(PULL, headers=NODE | {"flwr-package-version": version}) == (426, [])
    monkeypatch.setattr(versions.metadata, "version", lambda name: version)
    with pytest.raises(EntireError, match="is tested with"):
        versions.prepare_flower()


def test_a_strangers_flood_is_cut_off_and_costs_a_node_at_that_address_nothing(gate, monkeypatch):
    monkeypatch.setattr(module, "_STRANGER_RATE", (1e-9, 3))
    statuses = [gate(PULL, headers=NODE | {"flwr-public-key": "AAAA"})[0] for _ in range(5)]
    assert (statuses, gate(PULL)[0]) == ([200, 200, 200, 429, 429], 200)


def test_a_connection_that_asks_nothing_is_closed(gate, monkeypatch):
    monkeypatch.setattr(module, "_FIRST_REQUEST_SECONDS", 0.05)
    with gate.connect() as idle:
        assert idle.recv(1) == b""
