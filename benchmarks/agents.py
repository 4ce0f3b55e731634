"""Agent-facing latency: every hook event as a whole process, and every MCP tool over stdio."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import count, cycle, islice, repeat
from pathlib import Path

from corpus import print_table, time_calls
from fixtures import (
    COLUMNS,
    WARM_UP_CALLS,
    BenchmarkStore,
    create_parser,
    make_unique,
    measure_latency,
    prepare_store,
)

from salience.agents.clients import launcher
from salience.agents.hooks.error_log import read_failures

START_EVENT = {"hook_event_name": "SessionStart", "source": "startup"}
BASELINE_CODE = "import click, apsw"


def run_hook(event: dict[str, str], *, expect_output: bool | None, **variables: str) -> None:
    """Run the hook on `event` with the environment `variables`, in a new session by default.

    `expect_output=None` accepts both a response and no response.
    """
    event = {"session_id": os.urandom(8).hex(), "cwd": str(Path.cwd())} | event
    command = [*launcher.get_installed_launcher(), "hook"]
    env = os.environ | variables
    result = subprocess.run(command, input=json.dumps(event).encode(), capture_output=True, env=env)
    failures = read_failures(datetime.fromtimestamp(0, UTC))
    if failures:
        sys.exit(f"The hook failed: {failures[-1].message}")
    if expect_output not in (None, bool(result.stdout)):
        sys.exit(f"Unexpected hook output {result.stdout!r} for the event {event}.")


def measure_hooks(subject: BenchmarkStore, calls: int, seconds: float) -> Iterator[tuple]:
    def measure_events(
        name: str, events: Iterable[dict], expect_output: bool | None, **variables: str
    ) -> tuple:
        def run_event(event: dict[str, str]) -> None:
            run_hook(event, expect_output=expect_output, **variables)

        return name, *measure_latency(run_event, islice(events, calls), seconds)

    def make_prompt_events(
        texts: Iterable[str], name: str = "UserPromptSubmit"
    ) -> Iterator[dict[str, str]]:
        return ({"hook_event_name": name, "prompt": text} for text in texts)

    # A prompt that repeats a memory always gets a response, which is the slower path.
    stored_texts = cycle(memory.content for memory in subject.scratch_memories)
    long_texts = (" ".join(islice(subject.unseen_texts, 80))[:2000] for _ in count())
    resumed_event = START_EVENT | {"session_id": "resumed"}
    run_hook(resumed_event, expect_output=True)
    baseline_commands = repeat([sys.executable, "-c", BASELINE_CODE], calls)
    yield (
        f"`python -c '{BASELINE_CODE}'`",
        *measure_latency(subprocess.check_call, baseline_commands, seconds),
    )
    yield measure_events("Session start", repeat(START_EVENT), True)
    yield measure_events("After compaction", repeat(START_EVENT | {"source": "compact"}), True)
    yield measure_events("A resumed session", repeat(resumed_event | {"source": "resume"}), False)
    yield measure_events(
        "Cursor's session start", repeat({"hook_event_name": "sessionStart"}), True
    )
    yield measure_events("A prompt", make_prompt_events(stored_texts), True)
    yield measure_events("Gemini's prompt", make_prompt_events(stored_texts, "BeforeAgent"), True)
    yield measure_events(
        "A chatty prompt", make_prompt_events(repeat("thanks, that looks lovely")), None
    )
    yield measure_events("A 2,000-character prompt", make_prompt_events(long_texts), None)
    yield measure_events(
        "A prompt, with no store",
        make_prompt_events(stored_texts),
        False,
        SALIENCE_STORE="missing.db",
    )
    yield measure_events("After a reply", repeat({"hook_event_name": "Stop"}), False)


def generate_tool_arguments(subject: BenchmarkStore) -> dict[str, Iterator[dict]]:
    """Return the arguments of each row's calls. A row's name starts with its tool's name."""
    texts = subject.unseen_texts
    ids = [memory.id for memory in subject.scratch_memories]
    return {
        "recall": ({"query": text} for text in texts),
        "recall, k=50": ({"query": text, "k": 50} for text in texts),
        "recall, decisions": ({"query": text, "type": "decision"} for text in texts),
        "context": repeat({}),
        "context, with a task": ({"task": text} for text in texts),
        "context, with files": ({"files": [f"src/module{n}.py"]} for n in count()),
        "list_memories": repeat({}),
        "list_memories, newest decisions": repeat({"type": "decision", "sort": "newest"}),
        "read": ({"id": id} for id in ids),
        "remember": ({"content": make_unique(text)} for text in texts),
        "checkpoint": ({"goal": make_unique(text), "state": next(texts)} for text in texts),
        "mark_noise": ({"id": id} for id in ids),
        "withdraw": ({"id": id} for id in ids),
    }


def measure_tools(subject: BenchmarkStore, calls: int, seconds: float) -> Iterator[tuple]:
    """Time each call's round trip, at the client."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*launcher.get_installed_launcher(), "mcp"], **pipes) as server:

        def send_message(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def send_request(method: str, params: dict) -> dict:
            send_message(id=1, method=method, params=params)
            response = json.loads(server.stdout.readline())
            if "result" not in response or response["result"].get("isError"):
                sys.exit(f"{params} failed: {response}")
            return response["result"]

        client = {"name": "benchmark", "version": "1"}
        initialize_params = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": client,
        }
        yield (
            "Starting",
            *time_calls(lambda params: send_request("initialize", params), [initialize_params]),
            "",
            "",
            1,
        )
        send_message(method="notifications/initialized")
        yield (
            "A ping",
            *measure_latency(partial(send_request, "ping"), repeat({}, calls), seconds),
        )
        rows = generate_tool_arguments(subject)
        tool_names = {tool["name"] for tool in send_request("tools/list", {})["tools"]}
        missing_tools = tool_names - rows.keys()
        if missing_tools:
            sys.exit(f"generate_tool_arguments has no row for the tools {missing_tools}.")
        for name, argument_sets in rows.items():
            tool = name.partition(",")[0]
            requests = (
                {"name": tool, "arguments": arguments} for arguments in islice(argument_sets, calls)
            )
            yield (
                name,
                *measure_latency(partial(send_request, "tools/call"), requests, seconds),
            )


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("--only", choices=["hooks", "mcp"])
    options = arguments.parse_args()
    limits = options.calls + WARM_UP_CALLS, options.seconds
    with prepare_store(options) as subject:
        if options.only != "mcp":
            print_table((f"Hooks, {subject.title}", *COLUMNS), measure_hooks(subject, *limits))
            print()
        if options.only != "hooks":
            print_table((f"MCP, {subject.title}", *COLUMNS), measure_tools(subject, *limits))


if __name__ == "__main__":
    main()
