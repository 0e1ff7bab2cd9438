"""The gate that `entire init --flower` writes, as real nginx, before a server that records what reaches it."""

import http.client
import http.server
import os
import ssl
import threading

import pytest

from local_federation import HOST, NGINX, NO_NGINX, LocalFederation

pytestmark = pytest.mark.skipif(NGINX is None and "CI" not in os.environ, reason=NO_NGINX)
REFUSED = [
    "/v1/control/start-run",
    "/v1/runtime/pull-messages",
    "/entire/orders",
    "/docs",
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
    """Yields `ask`, which gives the status and what reached the server."""
    reached = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reached.append((self.path, self.headers["Host"], len(body)))
            self.send_response(200)
            self.end_headers()

        do_GET = do_POST

    with (
        LocalFederation(tmp_path_factory.mktemp("gate")) as federation,
        http.server.HTTPServer((HOST, federation.port), Recorder) as server,
    ):
        certificate, own = federation.folder / "server.crt", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        own.load_cert_chain(certificate, federation.folder / "server.key")
        server.socket = own.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        federation.start_gate()
        trust = ssl.create_default_context(cafile=certificate)

        def ask(path, method="POST", body=b"", headers=None):
            reached.clear()
            connection = http.client.HTTPSConnection(HOST, federation.gate_port, context=trust, timeout=60)
            connection.request(method, path, body, headers or {})
            status = connection.getresponse().status
            connection.close()
            return status, list(reached)

        yield ask
        server.shutdown()


@pytest.mark.parametrize("path", REFUSED)
def test_nothing_but_the_fleets_routes_gets_through(gate, path):
    status, reached = gate(path)
    assert (status in (400, 403), reached) == (True, [])


@pytest.mark.parametrize("path", ["/v1/fleet/get-run", "/v1/control/../fleet/%67et-run", "/v1/fleet/get-run?a=/../b"])
def test_a_fleet_route_arrives_in_its_plain_spelling_and_under_our_own_host_name(gate, path):
    assert gate(path, headers={"Host": "elsewhere?"}) == (200, [("/v1/fleet/get-run", "superlink", 0)])


def test_a_piece_of_a_model_fits_and_more_does_not(gate):
    piece = 5 * 2**20 + 1000
    assert gate("/v1/fleet/push-object", body=bytes(piece))[1] == [("/v1/fleet/push-object", "superlink", piece)]
    assert gate("/v1/fleet/push-object", headers={"Content-Length": str(7 * 2**20)}) == (413, [])
    assert gate("/v1/fleet/get-run", method="GET") == (403, [])
