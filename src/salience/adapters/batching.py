"""Combining concurrent coroutine calls, so that they share a thread and a transaction."""

import asyncio
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from salience.aio import in_thread
from salience.errors import StoreBusy, StoreError


class _Call[Op, Result](NamedTuple):
    ops: list[Op]
    future: asyncio.Future[list[Result]]


class Batcher[Op, Result]:
    """Passes the operations of concurrent calls to `run_batch` together, on a worker thread.

    `run_batch` returns a result for each operation, and must be safe to repeat after it raises.
    """

    def __init__(self, run_batch: Callable[[list[Op]], list[Result]]) -> None:
        self._run_batch = run_batch
        self._pending_calls: dict[asyncio.AbstractEventLoop, list[_Call[Op, Result]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # an event loop holds only weak references

    async def submit(self, ops: list[Op]) -> list[Result]:
        """Return the results of `ops`. An invalid operation of another call does not fail it."""
        loop = asyncio.get_running_loop()
        call = _Call[Op, Result](ops, loop.create_future())
        if loop in self._pending_calls:
            self._pending_calls[loop].append(call)
        else:
            self._pending_calls[loop] = [call]
            task = loop.create_task(self._drain_calls(loop))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return await call.future

    async def _drain_calls(self, loop: asyncio.AbstractEventLoop) -> None:
        """Run one batch at a time, so that a cancelled write cannot commit after a later one."""
        calls: list[_Call[Op, Result]] = []
        try:
            while calls := [call for call in self._pending_calls[loop] if not call.future.done()]:
                self._pending_calls[loop] = []
                await self._run_calls(calls)
        finally:
            for call in calls + self._pending_calls.pop(loop):
                call.future.cancel()

    async def _run_calls(self, calls: list[_Call[Op, Result]]) -> None:
        ops = [op for call in calls for op in call.ops]
        try:
            results = iter(await in_thread(self._run_batch, ops))
        except Exception as error:  # noqa: BLE001  # it is raised in the caller
            is_outage = isinstance(error, StoreBusy) or type(error) is StoreError
            if len(calls) > 1 and not is_outage:
                middle = len(calls) // 2  # bisect, to find the calls that cause it
                await self._run_calls(calls[:middle])
                await self._run_calls(calls[middle:])
                return
            for call in calls:
                if not call.future.done():
                    call.future.set_exception(error)
        else:
            for call in calls:
                call_results = list(islice(results, len(call.ops)))
                if not call.future.done():
                    call.future.set_result(call_results)
