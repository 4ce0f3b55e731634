"""Redaction and cancellation of the writes of an OpenAI Agents session."""

import asyncio
import json
import threading

import pytest

from salience.adapters.openai_agents import SalienceSession


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"password": 482913}, {"password": "[REDACTED:password]"}),
        ({"a": 'password: "sunshine"\nb'}, {"a": 'password: "[REDACTED:password]"\nb'}),
        ({"a": "PASSWORD=hunter2\\", "b": 1}, {"a": "PASSWORD=[REDACTED:password]", "b": 1}),
    ],
)
def test_redacted_arguments_are_valid_json(store, arguments, expected):
    session = SalienceSession("s", store)
    call = {"type": "function_call", "call_id": "c", "name": "f"}
    asyncio.run(session.add_items([call | {"arguments": json.dumps(arguments)}]))
    [item] = asyncio.run(session.get_items())
    assert json.loads(item["arguments"]) == expected


def test_cancelled_add_items_does_not_commit_after_clear_session(store):
    started = threading.Event()
    resumed = threading.Event()

    class BlockingSession(SalienceSession):
        def _append_items(self, items):
            started.set()
            resumed.wait()
            super()._append_items(items)

    async def run_scenario():
        item = {"role": "user", "content": "a"}
        adding = asyncio.create_task(BlockingSession("s", store).add_items([item]))
        await asyncio.to_thread(started.wait)
        for _ in range(2):
            adding.cancel()
            await asyncio.sleep(0)
        clearing = asyncio.create_task(SalienceSession("s", store).clear_session())
        await asyncio.wait([clearing], timeout=0.2)  # an unordered call would finish here
        resumed.set()
        await asyncio.wait([adding, clearing])
        assert adding.cancelled()

    asyncio.run(run_scenario())  # waits for the worker threads
    assert asyncio.run(SalienceSession("s", store).get_items()) == []
