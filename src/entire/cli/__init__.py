"""The `entire` command: parse, call, print. Nothing slow is imported until the boundary stands."""

import sys

from entire.cli.boundary import exit_code


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and raise `SystemExit` with its exit code."""

    def command() -> int:
        from entire.core.processes import interrupts_held, loading_modules

        given = sys.argv[1:] if arguments is None else list(arguments)
        # Python loses a Ctrl-C that falls into the import system's callbacks.
        with interrupts_held(), loading_modules():
            from entire.cli.app import command_group, dispatch

            group = command_group(given)
        return dispatch(group, given)

    sys.exit(exit_code(command))
