"""The command that serves the web pages."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from entire.cli.terminal import complain, show


def console(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="An empty folder, a run's folder, a partner's home, or an invitation.")
    ],
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1; by default, a free one.")] = 0,
) -> None:
    """Serve web pages for an operator or a partner. What they start goes on after they are closed."""
    from entire.console.serving import serve_console

    def tell(link: str) -> None:
        show("Open this link in a browser. Whoever has it can act as you, so keep it to yourself.", f"  {link}")

    with suppress(KeyboardInterrupt):
        serve_console(folder, port, tell)
    complain("The console is closed. Whatever it started goes on.")
