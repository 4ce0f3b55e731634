"""The thread pool for store calls, which must not block the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from salience.server.api import limits

_executor = ThreadPoolExecutor(limits.MAX_WORKER_THREADS)  # threads start on demand


async def run_in_worker[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` with `arguments` on a worker thread.

    Starlette's `run_in_threadpool` takes several more iterations of the event loop.
    """
    return await asyncio.get_running_loop().run_in_executor(_executor, function, *arguments)
