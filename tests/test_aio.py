"""The async API."""

import asyncio
import inspect
import threading

import pytest

from salience import NotFound, Store, aio
from tests.helpers.fakes import embed_bag_of_words, get_contents


def test_async_store_mirrors_every_store_signature():
    for name, method in inspect.getmembers(Store, inspect.isfunction):
        if not name.startswith("_"):
            async_method = getattr(aio.AsyncStore, name)
            assert (
                inspect.signature(async_method).parameters == inspect.signature(method).parameters
            )


def test_concurrent_tasks_share_one_store(location):
    async def main():
        async with await aio.open(location, embedder=embed_bag_of_words) as store:
            await asyncio.gather(*(store.remember(f"fact {n}") for n in range(20)))
            async with store.scope(namespace="chat").session("s") as session:
                await session.add("hello")
            assert [turn.type for turn in await session.turns()] == ["episodic"]
            assert await store.count() == 20
            assert get_contents(await store.recall("fact 7", k=1)) == ["fact 7"]
            with pytest.raises(NotFound):
                await store.get("zzzzzzzz")

    asyncio.run(main())


def test_slow_call_does_not_block_event_loop(open_store):
    started = threading.Event()
    released = threading.Event()

    def embed_after_release(texts):
        started.set()
        assert released.wait(30)
        return embed_bag_of_words(texts)

    async def main():
        store = aio.AsyncStore(open_store(embedder=embed_after_release))
        write_task = asyncio.create_task(store.remember("slow"))
        while not started.is_set():
            await asyncio.sleep(0.001)
        assert await store.count() == 0
        released.set()
        assert (await write_task).content == "slow"

    asyncio.run(main())


def test_conflicts_are_resolved_before_remember_returns(location):
    async def main():
        async with await aio.open(location, embedder=embed_bag_of_words) as store:
            await store.remember("The API server listens on port 8080")
            return await store.remember("The API server listens on port 9090")

    assert get_contents(asyncio.run(main()).conflicts) == ["The API server listens on port 8080"]
