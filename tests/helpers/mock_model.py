"""A scripted model on loopback, for Claude Code and Codex.

Run as a script, inside the network namespace of `real_clients.py`:

    python mock_model.py REQUEST_LOG TOOL_CALLS_JSON COMMAND...

It serves the model while COMMAND runs, and appends each request's body to REQUEST_LOG. The model
makes each of the tool calls in turn, and then replies with FINAL_REPLY.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8399  # the namespace has no other listener
FINAL_REPLY = "Understood. I have applied that to the code in this repository."


def build_anthropic_events(tool_call, call_id):
    if tool_call:
        block = {"type": "tool_use", "id": call_id, "name": tool_call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(tool_call["arguments"])}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": FINAL_REPLY}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "mock"}
    stop_reason = "tool_use" if tool_call else "end_turn"
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def build_openai_events(tool_call, call_id):
    if tool_call:
        arguments = json.dumps(tool_call["arguments"])
        item = tool_call | {"type": "function_call", "call_id": call_id, "arguments": arguments}
    else:
        content = [{"type": "output_text", "text": FINAL_REPLY}]
        item = {"type": "message", "role": "assistant", "content": content}
    return [
        {"type": "response.created", "response": {"id": call_id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": call_id}},
    ]


EVENT_BUILDERS = {"/v1/messages": build_anthropic_events, "/v1/responses": build_openai_events}


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        build_events = EVENT_BUILDERS.get(self.path.partition("?")[0])
        if build_events is None:
            self.send_error(404)
            return
        tool_calls = self.server.tool_calls
        tool_call = None
        if body.get("tools"):  # a request with none asks for a title or a summary
            with self.server.request_log.open("a") as log:
                log.write(json.dumps(body) + "\n")
            tool_call = tool_calls.pop(0) if tool_calls else None
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in build_events(tool_call, f"call_{len(tool_calls)}"):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


def main():
    request_log, tool_calls, *command = sys.argv[1:]
    server = ThreadingHTTPServer(("127.0.0.1", PORT), ModelHandler)
    server.request_log = Path(request_log)
    server.tool_calls = json.loads(tool_calls)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    main()
