"""Flower's SuperLink, with the only settings that are safe among strangers."""

import os
import sys
from pathlib import Path

from entire.core.errors import InputError

_CERTIFICATE, _KEY = "server.crt", "server.key"
_OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def run_link(port: int) -> None:
    """In the working folder, until it is stopped."""
    for name in (_CERTIFICATE, _KEY):
        if not Path(name).is_file():
            raise InputError(f"There is no {name} in {Path.cwd()}. Start the SuperLink beside its certificate and key.")
    os.environ.update(_OFFLINE)  # Flower reads them when it is imported.
    # It starts its other programs by name.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    import uvicorn
    from flwr.common.logger import console_handler
    from flwr.supercore.http_logging import get_uvicorn_log_config
    from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
    from flwr.superlink.main import create_app

    from entire.flower.superlink import guard

    sys.argv = (
        f"flower-superlink --host 127.0.0.1 --port {port} --database link.db --enable-supernode-auth "
        f"--ssl-ca-certfile {_CERTIFICATE} --ssl-certfile {_CERTIFICATE} --ssl-keyfile {_KEY}"
    ).split()
    app = create_app(_parse_superlink_lifespan_config(), SuperLinkLifespan)
    guard.install(app)
    logs = get_uvicorn_log_config(console_handler.level)
    uvicorn.run(app, host="127.0.0.1", port=port, ssl_certfile=_CERTIFICATE, ssl_keyfile=_KEY, log_config=logs)
