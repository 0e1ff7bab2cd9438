"""Where cells run: on this machine's cores, or on a Dask cluster. Both yield outcomes as they finish."""

import multiprocessing
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from entire.errors import InputError, missing_extra
from entire.processes import available_cores, exit_with_parent
from entire.studies.cells import Outcome, run_cell
from entire.studies.grid import Cell, plugin_files

_CONNECT_SECONDS = 15
_ONE_AT_A_TIME = threading.Lock()


def run_here(cells: Sequence[Cell], jobs: int | None) -> Iterator[tuple[Cell, Outcome]]:
    """Each process has a pool of its own, so one that dies takes only its own cell with it."""
    waiting = list(reversed(cells))
    running: dict[Future[Outcome], tuple[Cell, ProcessPoolExecutor]] = {}
    idle: list[ProcessPoolExecutor] = []
    others = set(multiprocessing.active_children())
    try:
        while waiting or running:
            while waiting and len(running) < (jobs or available_cores()):
                pool = (
                    idle.pop()
                    if idle
                    else ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exit_with_parent)
                )
                cell = waiting.pop()
                running[pool.submit(run_cell, cell)] = cell, pool
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                cell, pool = running.pop(future)
                try:
                    outcome = future.result()
                    idle.append(pool)
                except BrokenProcessPool:
                    outcome = {"error": "Its process died, perhaps for lack of memory. Try fewer --jobs."}
                yield cell, outcome
    finally:
        if running:  # Interrupted: do not wait for cells that may take hours.
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown()


def run_on_cluster(cells: Sequence[Cell], address: str) -> Iterator[tuple[Cell, Outcome]]:
    """Dask gives a dead worker's cell to another. The user's own modules are sent along."""
    try:
        import distributed
    except ImportError:
        raise missing_extra("--scheduler", "cluster") from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}. Check the address.") from error
    with client:
        for file in {file for cell in cells for file in plugin_files(cell.config) if file.parent == cell.config.folder}:
            client.upload_file(str(file), load=False)
        futures = {client.submit(_run_alone, cell, pure=False): cell for cell in cells}
        for future in dask.as_completed(list(futures), loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                outcome = {"error": f"The cluster could not run it: {error!r}"}
            yield futures.pop(future), outcome
            future.release()


def _run_alone(cell: Cell) -> Outcome:
    """Training seeds global generators, so the threads of one worker take turns."""
    with _ONE_AT_A_TIME:
        return run_cell(cell)
