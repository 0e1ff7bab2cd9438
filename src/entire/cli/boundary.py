"""The one place where whatever goes wrong in a command becomes a line and an exit code.

It imports what it needs only once it stands, or Ctrl-C could come before it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

REFUSED = 2
BUG = 70  # EX_SOFTWARE in sysexits.h.
INTERRUPTED = 130


def exit_code(command: "Callable[[], int]") -> int:
    try:
        return _guarded(command)
    except KeyboardInterrupt:  # Before the guard stood, or while it told of another error.
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED


def _guarded(command: "Callable[[], int]") -> int:
    """Output that cannot be written does not stop the command, which may be hours of training. It is told last."""
    from entire.core.processes import interrupts_noted, steady_streams

    with steady_streams() as output, interrupts_noted() as interrupted:
        try:
            code = command()
        except BaseException as error:
            # A compiled library that is interrupted while it loads raises some other error.
            if isinstance(error, KeyboardInterrupt) or interrupted.is_set():
                print("Interrupted.", file=sys.stderr)
                return INTERRUPTED
            return _tell(error)
        sys.stdout.flush()
        if output.failure is None or code == INTERRUPTED:
            return code
        print(
            f"Error: Cannot write to standard output: {output.failure.strerror}. "
            "The command ran to its end, and only what it printed is lost.",
            file=sys.stderr,
        )
        return REFUSED


def _tell(error: BaseException) -> int:
    import traceback

    from entire.core.errors import TRACEBACK_VARIABLE, diagnose
    from entire.core.plugins import is_users_file

    if os.environ.get(TRACEBACK_VARIABLE):
        traceback.print_exception(error)
    diagnosis = diagnose(error, is_users_file)
    # Control characters are spelt out. `terminal` is not used, since loading it may be what failed.
    shown = (letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in diagnosis.text)
    print(f"Error: {''.join(shown)}", file=sys.stderr)
    return BUG if diagnosis.is_bug else REFUSED
