"""Where cells run: on this machine's cores, or on a Dask cluster. Both yield outcomes as they finish."""

import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor

from entire.core.errors import InputError, MissingExtraError
from entire.core.processes import Outlet, available_cores, exit_with_parent, interrupts_held
from entire.studies.cells import Outcome, run_cell
from entire.studies.code_version import RUNNING_DIGEST, runs_code
from entire.studies.grid import Cell

_CONNECT_SECONDS = 15
_SAME_ENTIRE = "Install the same entire everywhere, and restart the workers."
_ONE_AT_A_TIME = threading.Lock()


def run_here(cells: Sequence[Cell], jobs: int | None) -> Iterator[tuple[Cell, Outcome]]:
    """Each process has a pool of its own, so one that dies takes only its own cell with it.

    loky's processes do not import the caller's script again, so that needs no `if __name__ == "__main__"`.
    """
    waiting = list(reversed(cells))
    running: dict[Future[Outcome], tuple[Cell, ProcessPoolExecutor]] = {}
    idle: list[ProcessPoolExecutor] = []
    try:
        while waiting or running:
            while waiting and len(running) < (jobs or available_cores()):
                pool = idle.pop() if idle else ProcessPoolExecutor(1, initializer=_start_process)
                cell = waiting.pop()
                with interrupts_held():  # Or a process that is still starting would print a traceback.
                    running[pool.submit(_run_sent, pickle.dumps(cell), RUNNING_DIGEST)] = cell, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                cell, pool = running.pop(future)
                try:
                    outcome = future.result()
                    idle.append(pool)
                except BrokenProcessPool:
                    outcome = {"error": "Its process died, perhaps for lack of memory. Try fewer --jobs."}
                yield cell, outcome
    finally:
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown(kill_workers=bool(running))  # Interrupted: do not wait for cells that may take hours.


def _start_process() -> None:
    exit_with_parent()
    sys.stdout = sys.stderr = Outlet(sys.stderr).text()  # What users' code prints can neither fail nor spoil JSON.


def run_on_cluster(cells: Sequence[Cell], address: str) -> Iterator[tuple[Cell, Outcome]]:
    """Dask gives a dead worker's cell to another. The user's own modules travel in the cell."""
    try:
        import distributed
    except ImportError:
        raise MissingExtraError("--scheduler", "cluster") from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}. Check the address.") from error
    with client:
        _refuse_other_entire(client)
        futures = {client.submit(_run_alone, pickle.dumps(cell), RUNNING_DIGEST, pure=False): cell for cell in cells}
        for future in dask.as_completed(list(futures), loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = {"error": f"The cluster could not run it: {error!r}"}
            yield futures.pop(future), outcome
            future.release()


def _refuse_other_entire(client: Any) -> None:
    def agrees(digest: str) -> bool:  # A nested function travels as code, so a worker without entire can run it.
        from entire.studies.code_version import runs_code

        return runs_code(digest)

    answers = client.run(agrees, RUNNING_DIGEST, on_error="return")
    if others := sorted(worker for worker, answer in answers.items() if answer is not True):
        raise InputError(
            f"{len(others)} of {len(answers)} Dask workers, such as {others[0]}, run another entire than this "
            f"command, or none. {_SAME_ENTIRE}"
        )


def _run_alone(pickled_cell: bytes, digest: str) -> Outcome:
    """Training seeds global generators, so the threads of one worker take turns."""
    with _ONE_AT_A_TIME:
        return _run_sent(pickled_cell, digest)


def _run_sent(pickled_cell: bytes, digest: str) -> Outcome:
    """Only the entire that made the cell may open it. Modules load late, so that is checked afterwards too."""
    if runs_code(digest):
        outcome = run_cell(pickle.loads(pickled_cell))
        if runs_code(digest):
            return outcome
    return {"error": f"Its worker has another entire than the one that started the study. {_SAME_ENTIRE}"}
