"""Flower's SuperLink inside this process, with no port of its own. Partners reach it through the gate alone.

It keeps nothing on disk: the ledger has the run, and the roster has the partners' keys.
"""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
from fastapi import FastAPI
from flwr.common.constant import NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid
from flwr.superlink.main import create_app

from entire.flower.plan import ENROL_ROUTE, LEAVE_ROUTE
from entire.flower.superlink import guard
from entire.flower.superlink.doorman import Doorman
from entire.flower.superlink.gate import FLEET_ROUTES, Gate, gate_server, listening_socket
from entire.ledger.folder import CERTIFICATE, SERVING_LOCK, TLS_KEY, locked
from entire.ledger.roster import Roster

_LOOK_SECONDS, _LONG_POLL_SECONDS = 0.2, 3


@contextmanager
def embedded_link(folder: Path, address: str, roster: Roster, own_key: Path | None) -> Iterator[HttpGrid]:
    """Yields the grid of a run that lasts as long as the block."""
    with locked(folder, name=SERVING_LOCK), listening_socket(address) as listener:
        os.environ["FLWR_DATABASE"] = FLWR_IN_MEMORY_DB_NAME
        link = create_app()
        state: LinkState = link.state.linkstate_factory.state()
        doorman = Doorman(state, roster, folder, own_key)
        link.post(ENROL_ROUTE)(doorman.enrol)
        link.post(LEAVE_ROUTE)(doorman.leave)
        guard.install(link, patience=_LONG_POLL_SECONDS)
        gate = Gate(
            link, (*FLEET_ROUTES, ENROL_ROUTE, LEAVE_ROUTE), lambda key: bool(state.get_node_id_by_public_key(key))
        )
        server, loop = gate_server(gate, folder / CERTIFICATE, folder / TLS_KEY), asyncio.new_event_loop()
        grid, task_id = _open_run(state, _InProcess(link, loop))

        async def work() -> None:
            serving = asyncio.create_task(server.serve([listener]))
            while not serving.done():
                state.acknowledge_task_heartbeat(task_id)
                doorman.look()
                await asyncio.wait([serving], timeout=_LOOK_SECONDS)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

        server.config.load()  # A damaged key is refused here, where the error can be told.
        thread = threading.Thread(target=loop.run_until_complete, args=(work(),), daemon=True)
        thread.start()
        try:
            yield grid
        finally:
            server.should_exit = server.force_exit = True
            thread.join(5)


class _InProcess(httpx.BaseTransport):
    """The programme's way to the SuperLink. Requests are handled in the gate's thread, as the guard needs."""

    def __init__(self, link: FastAPI, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = httpx.ASGITransport(link, raise_app_exceptions=False), loop

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return asyncio.run_coroutine_threadsafe(self._answer(request), self._loop).result()

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        answer = await self._transport.handle_async_request(request)
        return httpx.Response(answer.status_code, headers=answer.headers, content=await answer.aread())


def _open_run(state: LinkState, transport: httpx.BaseTransport) -> tuple[HttpGrid, int]:
    """A run without a bundle, whose one task is this process."""
    run_id = state.create_run("entire", "1", "", {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP)
    (run,) = state.get_run_info(run_ids=[run_id])
    task_id = run.primary_task_id
    assert task_id
    grid = HttpGrid("superlink", insecure=True, token=str(state.claim_task(task_id)))
    state.activate_task(task_id)
    grid.set_run(run)
    grid._runtime_client._client = httpx.Client(transport=transport, trust_env=False)
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, SUPERLINK_NODE_ID, task_id
    return grid, task_id
