"""Running the real Claude Code and Codex against `mock_model.py`.

A client runs only in a network namespace that has nothing but loopback, with an empty environment,
a temporary home and a dummy key. The PID namespace ends any daemon that the client leaves.
"""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import time
from pathlib import Path

from tests.helpers import mock_model

NODE_MODULES = Path(__file__).parents[1] / "real_clients/node_modules"
CLAUDE_CODE = next(NODE_MODULES.glob("@anthropic-ai/claude-code-linux-*/claude"), None)
CODEX = next(NODE_MODULES.glob("@openai/codex-linux-*/vendor/*/bin/codex"), None)
NAMESPACE_COMMAND = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]

TIMEOUT_SECS = 180
BASE_URL = f"http://127.0.0.1:{mock_model.PORT}"
CODEX_CONFIG = f"""\
model = "mock"
model_provider = "mock"
check_for_update_on_startup = false

[model_providers.mock]
name = "mock"
base_url = "{BASE_URL}/v1"
env_key = "MOCK_API_KEY"
wire_api = "responses"

[projects.PROJECT]
trust_level = "trusted"
"""


class ClientSandbox:
    """Runs clients in the directory `project`, with `home` as their home directory."""

    def __init__(self, home, project):
        self.home = home
        self.project = project
        self.request_log = home / "requests.jsonl"
        self.codex_config = home / ".codex/config.toml"
        self.codex_config.parent.mkdir()
        self.codex_config.write_text(CODEX_CONFIG.replace("PROJECT", json.dumps(str(project))))
        (home / "tmp").mkdir()

    def run_claude_code(self, prompt, *tool_calls):
        """Run one session with `prompt`, and return the requests that the model received."""
        tools = "Read,Bash,mcp__salience"
        return self.run([CLAUDE_CODE, "-p", prompt, "--allowedTools", tools], tool_calls)

    def run_codex(self, prompt, *tool_calls):
        """Run one session with `prompt`, and return the requests that the model received."""
        return self.run([CODEX, "exec", prompt], tool_calls)

    def trust_codex_hooks(self):
        """Choose "Trust all and continue" in the dialog that the interactive client opens with."""
        controller, terminal = pty.openpty()
        termios.tcsetwinsize(terminal, (40, 120))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        process = subprocess.Popen(self.build_command([CODEX]), cwd=self.project, **streams)
        deadline = time.monotonic() + TIMEOUT_SECS
        screen = b""
        try:
            while "trusted_hash" not in self.codex_config.read_text():
                assert time.monotonic() < deadline, screen.decode(errors="replace")[-2000:]
                if select.select([controller], [], [], 1)[0]:
                    screen += os.read(controller, 1 << 16)
                elif b"startup/hooks" in screen:  # the id of the dialog
                    os.write(controller, b"2\r")
        finally:
            process.kill()
            process.wait()
            os.close(controller)
            os.close(terminal)

    def run(self, command, tool_calls=()):
        self.request_log.write_text("")
        result = subprocess.run(
            self.build_command(command, tool_calls),
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECS,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return [json.loads(line) for line in self.request_log.read_text().splitlines()]

    def build_command(self, command, tool_calls=()):
        environment = {
            "HOME": self.home,
            "TMPDIR": self.home / "tmp",
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/bin",
            "TERM": "xterm",
            "HF_HUB_OFFLINE": "1",
            "SALIENCE_EMBEDDER": "none",
            "ANTHROPIC_BASE_URL": BASE_URL,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "MOCK_API_KEY": "dummy",
        }
        return [
            *NAMESPACE_COMMAND,
            *("env", "-i", *(f"{name}={value}" for name, value in environment.items())),
            *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
            *(sys.executable, "-P", mock_model.__file__, self.request_log, json.dumps(tool_calls)),
            *command,
        ]
