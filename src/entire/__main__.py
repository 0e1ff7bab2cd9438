"""The command as a process of its own."""

import atexit
import os
import sys

from entire.cli import main


def run() -> None:
    codes: list[object] = []
    atexit.register(_skip_teardown, codes)  # Before all other handlers, so that it runs after them.
    try:
        main()
    except SystemExit as ended:
        codes.append(ended.code)
        raise


def _skip_teardown(codes: list[object]) -> None:
    """Python takes a sixth of a second to take PyTorch apart. A user's module may need that, to close its files."""
    if codes == [0] and "torch" in sys.modules:
        from entire.core.plugins import any_loaded

        if not any_loaded():
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(0)


if __name__ == "__main__":
    run()
