"""The exceptions that entire raises on purpose, and how any exception is told to the user."""

import difflib
import errno
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TRACEBACK_VARIABLE = "ENTIRE_TRACEBACK"
PRODUCT_FOLDER = Path(__file__).parents[1]
_FRAME = re.compile(r'^[ |]+File "(.+)", line (\d+)(?:, in (.+))?$', re.MULTILINE)
_NO_MEMORY = re.compile("can't allocate memory|not enough memory|CUDA out of memory")  # PyTorch's RuntimeErrors.
_REMEDIES = {
    errno.EACCES: "Fix the permissions, or name another place.",
    errno.ENOSPC: "Free some space, or name another place.",
}
_CHECK_THE_MODEL = "Check the model's input shape and number of outputs, the data's types and labels, and the loss."


class EntireError(Exception):
    """A problem that the user can remedy. The message names the cause and the remedy."""


class InputError(EntireError, ValueError):
    """An error in a setting, an argument or a file."""


class StorageError(EntireError):
    """A failure to write or read a run's folder."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a misspelt word to the nearest choice, or lists them all."""
    choices = list(choices)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."


class MissingExtraError(InputError, ImportError):
    """A feature whose libraries are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        remedy = f"In entire's source folder, run: pip install '.[{extra}]'"
        super().__init__(f"{feature} needs the optional extra '{extra}'. {remedy}")


@dataclass(frozen=True)
class Diagnosis:
    """What the user is told of an exception: a line with the cause, then the frames of her own files."""

    text: str
    is_bug: bool = False


def diagnose(error: BaseException, is_users_file: Callable[[str], bool]) -> Diagnosis:
    frames = list(_frames(error))
    hers = [frame for frame in frames if is_users_file(frame.filename)]
    if cause := _cause(error, in_users_code=bool(hers)):
        return Diagnosis("".join([cause, "\n", *traceback.StackSummary.from_list(hers).format()]).rstrip())
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(PRODUCT_FOLDER)]
    place = f" at {Path(ours[-1].filename).relative_to(PRODUCT_FOLDER)}:{ours[-1].lineno}" if ours else ""
    return Diagnosis(
        f"entire failed{place} with {_in_a_line(error)}. This is a bug: please report it, "
        f"with what the command prints when {TRACEBACK_VARIABLE}=1 is set.",
        is_bug=True,
    )


def _cause(error: BaseException, *, in_users_code: bool) -> str | None:
    if isinstance(error, EntireError):
        return str(error)
    if is_lack_of_memory(error):
        return "Out of memory. Use fewer clients, training.workers or --jobs, or a smaller model or data set."
    if in_users_code and isinstance(error, SystemExit):
        return f"Your code called sys.exit({error.code!r}). It must return or raise."
    if in_users_code:
        return f"Your code raised {_in_a_line(error)}"
    if isinstance(error, OSError):
        place = f"Cannot use {error.filename}" if error.filename else "The system refused"
        remedy = _REMEDIES.get(error.errno or 0, "Check the name and the place." if error.filename else "")
        return f"{place}: {error.strerror or error}. {remedy}".rstrip()
    return None


def is_lack_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error))))
    )


def _in_a_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _frames(error: BaseException) -> Iterator[traceback.FrameSummary]:
    """Those of the error and of its causes. They are read from text, as a worker process sends them."""
    for file, line, function in _FRAME.findall("".join(traceback.format_exception(error))):
        yield traceback.FrameSummary(file, int(line), function or "<module>")


@contextmanager
def error_context(failure: str, remedy: str = _CHECK_THE_MODEL) -> Iterator[None]:
    """`failure` is the start of a sentence."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{failure}. {error}") from error
    except Exception as error:
        if isinstance(error, EntireError) or is_lack_of_memory(error):
            raise
        raise InputError(f"{failure}: {error!r:.600}. {remedy}") from error


def cannot_train(owner: str) -> str:
    return f"The model cannot be trained on the data of {owner}"
