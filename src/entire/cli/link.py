"""The command that starts the server's side of Flower."""

from typing import Annotated

import typer
from typer import Option


def superlink(
    port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1 behind the gate.")] = 18100,
) -> None:
    """Start Flower's SuperLink in this folder. It checks what nodes send."""
    from entire.fleets.flower.link import run_link

    try:
        run_link(port)
    except SystemExit as ended:  # Flower has logged why.
        raise typer.Exit(1 if ended.code else 0) from None
