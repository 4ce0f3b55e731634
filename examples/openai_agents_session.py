"""Salience as an OpenAI Agents session. Needs `pip install 'salience[openai-agents]'`."""

import asyncio

from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message

from salience import aio
from salience.adapters.openai_agents import SalienceSession


async def main() -> None:
    set_tracing_disabled(True)
    # A scripted model keeps the example offline. Omit `model` to use a real one.
    replies = [[assistant_message("Noted.")], [assistant_message("On Tuesdays.")]]
    agent = Agent(name="Assistant", model=ScriptedModel(replies))

    async with await aio.open(":memory:") as store:  # pass a path to persist the conversation
        session = SalienceSession("chat-1", store)
        await Runner.run(agent, "We deploy on Tuesdays.", session=session)
        await Runner.run(agent, "Which day was that?", session=session)
        print(len(await session.get_items()), "items")

        # Any later conversation can search this one.
        [hit] = await store.recall("When do we deploy?", k=1)
        print(hit.memory.content)


asyncio.run(main())
