"""Commands that the console starts and that outlive it: a simulation, the server, a node."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from pydantic import TypeAdapter, ValidationError

from entire.core.files import make_folder, owners_alone, write_whole
from entire.core.processes import ProcessMark

OWN_FOLDER = "console"
_MARK = TypeAdapter(ProcessMark)
_TAIL_BYTES = 8000


@dataclass(frozen=True)
class Job:
    """The latest command of one kind for a folder. Its log and its process are noted there, for any later console."""

    folder: Path
    name: str

    @property
    def _log(self) -> Path:
        return self.folder / OWN_FOLDER / f"{self.name}.log"

    def start(self, *arguments: str | Path) -> None:
        make_folder(self.folder)
        make_folder(self._log.parent)
        with open(self._log, "wb", opener=owners_alone) as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "entire", *arguments],
                cwd=self.folder,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C and a closed terminal then end the console alone.
            )
        mark = ProcessMark(process.pid, psutil.Process(process.pid).create_time())
        threading.Thread(target=process.wait, daemon=True).start()
        write_whole(self._log.with_suffix(".json"), _MARK.dump_json(mark))

    @property
    def process(self) -> ProcessMark | None:
        with suppress(OSError, ValidationError):
            return _MARK.validate_json(self._log.with_suffix(".json").read_bytes())
        return None

    @property
    def is_running(self) -> bool:
        return bool((process := self.process) and process.is_alive)

    @property
    def last_lines(self) -> list[str]:
        with suppress(OSError), self._log.open("rb") as log:
            start = log.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
            return log.read().decode(errors="replace").splitlines()[bool(start) :]
        return []

    def failure(self, since: float = 0) -> str | None:
        """What it said if it ended with an error, unless that was before the time `since`."""
        _, found, error = "".join(f"\n{line}" for line in self.last_lines).rpartition("\nError: ")
        return " ".join(error.split()) if found and not self.is_running and self._log.stat().st_mtime >= since else None


def interrupt(process: ProcessMark | None) -> None:
    """As Ctrl-C would. Windows has no such signal for another process, and a kill loses nothing."""
    if process and process.is_alive:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)
