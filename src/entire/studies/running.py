"""Run the cells that a study's folder still lacks."""

import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from entire.core.errors import InputError
from entire.core.files import keep_private, write_whole
from entire.core.progress import progress_bar
from entire.core.text import visible
from entire.ledger.folder import LOCK, PARTIAL, REPORT, REPORT_FILES, RESULTS, has_run, locked
from entire.reporting.comparisons import Trial
from entire.studies.cells import Outcome, run_cell
from entire.studies.executors import run_here, run_on_cluster
from entire.studies.grid import Cell

_ALL_OF_A_STUDY = (LOCK, PARTIAL, RESULTS, *REPORT_FILES, "cells/*.json", f"cells/{PARTIAL}")


@dataclass(frozen=True)
class Runner:
    """The place where a study's cells run, and the folder that keeps their outcomes."""

    out: Path
    jobs: int | None = None
    scheduler: str | None = None
    progress: bool = False

    def run(self, cells: Sequence[Cell]) -> list[Trial]:
        """Each finished cell is saved at once. A failed one is not, so the next start tries it again."""
        if self.scheduler == "":
            raise InputError("--scheduler is empty. Give an address such as tcp://HOST:8786, or leave it out.")
        if has_run(self.out):
            raise InputError(f"{self.out} holds a run, whose report a study would overwrite. Name another folder.")
        is_study = any((self.out / name).exists() for name in ("cells", LOCK))
        for name in (REPORT, RESULTS):
            if (self.out / name).exists() and not is_study:
                raise InputError(f"{self.out} holds a {name}, which a study would overwrite. Name another folder.")
        with locked(self.out):
            keep_private(self.out, _ALL_OF_A_STUDY)
            distinct = {cell.key: cell for cell in cells}
            outcomes = {key: saved for key, cell in distinct.items() if (saved := self._saved(cell))}
            missing = [cell for key, cell in distinct.items() if key not in outcomes]
            if outcomes and self.progress:
                print(f"Reusing {len(outcomes):,} of {len(distinct):,} runs from {self.out}.", file=sys.stderr)
            with progress_bar("Run", len(distinct), len(outcomes), shown=self.progress) as advance:
                for cell, outcome in self._execute(missing):
                    outcomes[cell.key] = outcome
                    if "error" not in outcome:
                        write_whole(self._path(cell), json.dumps(outcome | {"checksum": _checksum(cell, outcome)}))
                    advance(", ".join(cell.labels.values()))
        return [Trial(cell.labels, cell.config.seed, **outcomes[cell.key]) for cell in cells]

    def _execute(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Outcome]]:
        if not any(cell.train for cell in cells):
            return ((cell, run_cell(cell)) for cell in cells)
        return run_on_cluster(cells, self.scheduler) if self.scheduler else run_here(cells, self.jobs)

    def _path(self, cell: Cell) -> Path:
        return self.out / "cells" / f"{cell.key}.json"

    def _saved(self, cell: Cell) -> Outcome | None:
        """A file counts only if it holds just what was written for this cell."""
        path = self._path(cell)
        if not path.exists():
            return None
        with suppress(ValueError, RecursionError):
            saved = json.loads(path.read_bytes())
            if isinstance(saved, dict) and saved.pop("checksum", None) == _checksum(cell, saved):
                return saved
        print(f"Warning: {visible(str(path))} is damaged, so its run is repeated.", file=sys.stderr)
        return None


def _checksum(cell: Cell, outcome: Outcome) -> str:
    return hashlib.sha256(json.dumps([cell.key, outcome]).encode()).hexdigest()
