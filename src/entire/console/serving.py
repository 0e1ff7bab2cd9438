"""Listen on this machine alone, until Ctrl-C."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from entire.console.app import console_app
from entire.console.workspace import Workspace
from entire.core.errors import EntireError, InputError

HOST = "127.0.0.1"


def serve_console(path: Path, port: int, on_ready: Callable[[str], None]) -> None:
    """`on_ready` is given the link. With the port 0, the system chooses one."""
    with suppress(ImportError, InputError):  # Only real partners need Flower, and their commands say what is amiss.
        from entire.flower.versions import prepare_flower

        prepare_flower()
    workspace = Workspace.at(path)
    if workspace.invitation:
        from entire.flower.plan import Invitation

        Invitation.read(workspace.invitation)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Give another with --port.") from None
    with listener:
        for run in workspace.runs().values():  # So that no page has to read a long ledger from its start.
            with suppress(EntireError):
                run.books()
        port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
        app = console_app(workspace, token, cookie=f"entire-{port}")  # A browser shares cookies between ports.
        settings = uvicorn.Config(
            app,
            log_config=None,  # Its own would close every log handler in the process, and some close their stream too.
            log_level="error",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        on_ready(f"http://{HOST}:{port}/?token={token}")
        uvicorn.Server(settings).run([listener])
