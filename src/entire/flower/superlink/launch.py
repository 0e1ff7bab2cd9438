"""`entire superlink`: Flower's SuperLink on loopback for a Flower app, and the gate before it for the nodes."""

import asyncio
import os
import sys
from pathlib import Path

import uvicorn
from flwr.common.logger import console_handler
from flwr.supercore.http_logging import get_uvicorn_log_config
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
from flwr.superlink.main import create_app

from entire.flower.superlink import guard
from entire.flower.superlink.certificates import ensure_certificate
from entire.flower.superlink.gate import FLEET_ROUTES, Gate, gate_server, listening_socket

_CERTIFICATE, _KEY = Path("server.crt"), Path("server.key")
_BUNDLE_ROUTES = ("/v1/fleet/get-run", "/v1/fleet/get-fab")


def run_link(port: int, address: str) -> None:
    """In the working folder, until it is stopped."""
    listener = listening_socket(address)
    ensure_certificate(_CERTIFICATE, _KEY, address)
    # It starts its other programs by name.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    sys.argv = (
        f"flower-superlink --host 127.0.0.1 --port {port} --database link.db --enable-supernode-auth "
        f"--ssl-ca-certfile {_CERTIFICATE} --ssl-certfile {_CERTIFICATE} --ssl-keyfile {_KEY}"
    ).split()
    link = create_app(_parse_superlink_lifespan_config(), SuperLinkLifespan)
    guard.install(link)
    state = link.state.linkstate_factory.state()
    gate = Gate(link, (*FLEET_ROUTES, *_BUNDLE_ROUTES), lambda key: bool(state.get_node_id_by_public_key(key)))
    logs = get_uvicorn_log_config(console_handler.level)
    inner = uvicorn.Config(link, "127.0.0.1", port, ssl_certfile=_CERTIFICATE, ssl_keyfile=_KEY, log_config=logs)

    async def both() -> None:
        await asyncio.gather(uvicorn.Server(inner).serve(), gate_server(gate, _CERTIFICATE, _KEY).serve([listener]))

    asyncio.run(both())
