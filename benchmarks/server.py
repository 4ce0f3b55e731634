"""Time every route of a real `salience serve` on loopback, with the default model."""

import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice

from corpus import print_table
from fixtures import COLUMNS, create_parser, make_unique, measure_latency, prepare_store

import salience
from salience.server.api import routes

BATCH_SIZE = 20


@contextmanager
def run_server() -> Iterator[str]:
    """Run the server, and yield its address."""
    command = sys.executable, "-m", "salience", "serve", "--port", "0", "--rate", "1000000"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if match := re.search(r" at http://(\S+)$", line):
                    threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
                    yield match[1]
                    return
                sys.stderr.write(line)
            sys.exit("The server did not start.")
        finally:
            process.terminate()
            process.wait()


def send_request(
    connection: HTTPConnection, secret: str, endpoint: routes.Endpoint, id: str, body
) -> None:
    headers = {
        "Authorization": f"Bearer {secret}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    encoded_body = None if body is None else json.dumps(body).encode()
    connection.request(endpoint.method, endpoint.path.format(id=id), encoded_body, headers)
    response = connection.getresponse()
    text = response.read()
    if response.status != endpoint.status or b'"isError":true' in text:
        sys.exit(f"{endpoint.name} failed with {response.status}: {text[:300]!r}")


def create_body_factories(
    texts: Iterator[str], successor: salience.Memory, record: object
) -> dict[str, Callable[[], object]]:
    """Return, by operation, a function that builds the next request body from `texts`.

    `successor` supersedes other memories, and `record` is its export.
    """

    def build_tool_call() -> object:
        params = {"name": "recall", "arguments": {"query": next(texts), "k": 10}}
        return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    return {
        "remember": lambda: {"content": make_unique(next(texts))},
        "rememberMany": lambda: {
            "memories": [{"content": make_unique(t)} for t in islice(texts, BATCH_SIZE)]
        },
        "recall": lambda: {"query": next(texts)},
        "context": lambda: {"task": next(texts)},
        "query": lambda: {"limit": 20},
        "update": lambda: {"content": make_unique(next(texts))},
        "supersede": lambda: {"by": successor.id},
        "checkpoint": lambda: {"goal": make_unique(next(texts))},
        "forgetWhere": lambda: {"key": "absent"},
        "exportRecords": lambda: {"key": successor.key},
        "importRecords": lambda: {"records": [record]},
        "call": lambda: {"operation": "recall", "args": [next(texts)]},
        "mcp": build_tool_call,
    }


def main() -> None:
    arguments = create_parser(__doc__)
    arguments.add_argument("--clients", type=int, default=8, help="for the throughput of recall")
    options = arguments.parse_args()
    with prepare_store(options) as benchmark_store:
        with salience.open() as store:
            created = [store.tokens.create(access, ttl="1d") for access in ("write", "metrics")]
            successor = store.remember("A successor", key="successor")
            [record] = store.export_records(key=successor.key)
        write_secret, metrics_secret = (secret for _, secret in created)
        body_factories = create_body_factories(benchmark_store.unseen_texts, successor, record)
        ids = [memory.id for memory in benchmark_store.scratch_memories]
        sent_ids = []

        def measure_endpoint(endpoint: routes.Endpoint) -> tuple[object, ...]:
            secret = metrics_secret if endpoint is routes.METRICS else write_secret
            build_body = body_factories.get(endpoint.name, lambda: None)
            with closing(HTTPConnection(address)) as connection:

                def send_one(id: str) -> None:
                    send_request(connection, secret, endpoint, id, build_body())
                    sent_ids.append(id)

                timings = measure_latency(send_one, ids, options.seconds)
            return endpoint.name, endpoint.method, endpoint.path, *timings

        # Reads go first, so that they see the stated size, and deletes go last.
        reads = [e for e in routes.ENDPOINTS if e.access != "write"]
        writes = [e for e in routes.ENDPOINTS if e.access == "write"]
        writes = [e for e in writes if e not in routes.TOKEN_OPERATIONS]
        with run_server() as address, ThreadPoolExecutor(options.clients) as pool:
            rows = list(map(measure_endpoint, reads))
            sent_ids.clear()
            start = time.perf_counter()
            recalls = [endpoint for endpoint in reads if endpoint.name == "recall"]
            list(pool.map(measure_endpoint, recalls * options.clients))
            rate = len(sent_ids) / (time.perf_counter() - start)
            rows += map(measure_endpoint, sorted(writes, key=lambda e: e.name == "forget"))
    print(
        f"{benchmark_store.title}. A batch has {BATCH_SIZE}, a page 20, and MCP calls `recall`.\n"
    )
    print_table(("Route", "Method", "Path", *COLUMNS), rows)
    print(f"\nRecall with {options.clients} clients at once: {rate:,.0f} a second.")


if __name__ == "__main__":
    main()
