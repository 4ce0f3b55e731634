"""A store in a subprocess, a pseudo-terminal, a fake keychain, and raw access to store files."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw
import keyring.backend

_STORE_PROCESS_SCRIPT = """
import json, sys, salience
store = salience.open(sys.argv[1], passphrase=sys.argv[2] or None, embedder=None)
print(flush=True)
for line in sys.stdin:
    operation, text = json.loads(line)
    if operation == "remember":
        store.remember(text)
    print(json.dumps(sorted(hit.memory.content for hit in store.recall(text, k=100))), flush=True)
store.close()
"""


@contextmanager
def spawn_store_process(path, passphrase=None):
    """Keep the store at `path` open in a subprocess, and yield `send_request(operation, text)`.

    `operation` is "remember" or "recall". Both return the sorted contents that `text` recalls.
    """
    command = [sys.executable, "-c", _STORE_PROCESS_SCRIPT, str(path), passphrase or ""]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()

        def send_request(operation, text):
            print(json.dumps([operation, text]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield send_request
    assert process.returncode == 0


def run_in_terminal(cli, *args, answers):
    """Run `cli` with `args` in a pseudo-terminal, enter `answers` at prompts, and return output."""
    master_fd, slave_fd = os.openpty()
    command = [sys.executable, "-m", "salience", *args]
    streams = {"stdin": slave_fd, "stdout": slave_fd, "stderr": slave_fd}
    output = b""
    pending_answers = list(answers)
    with subprocess.Popen(command, env=os.environ | cli.env, start_new_session=True, **streams):
        os.close(slave_fd)
        # On Linux, a read raises EIO after the command exits.
        with os.fdopen(master_fd, "r+b", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                output += chunk
                if output.endswith(b": ") and pending_answers:
                    terminal.write(pending_answers.pop(0).encode() + b"\n")
    return output.decode()


class FileKeychain(keyring.backend.KeyringBackend):
    """A keychain in the test's home directory, shared with subprocesses."""

    priority = 0.1

    def get_password(self, service, username):
        return self._read_entries().get(f"{service} {username}")

    def set_password(self, service, username, password):
        entries = self._read_entries() | {f"{service} {username}": password}
        self._get_path().write_text(json.dumps(entries))

    def delete_password(self, service, username):
        self.set_password(service, username, None)

    def _get_path(self):
        return Path.home() / "keychain.json"

    def _read_entries(self):
        path = self._get_path()
        return json.loads(path.read_text()) if path.exists() else {}


def read_directory_bytes(path):
    """Return the concatenated bytes of all files in the directory of the store at `path`.

    A subprocess reads them, because closing a descriptor here would release the store's locks.
    """
    return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout


def execute_sql(path, statement, *params):
    """Execute `statement` with `params` on the file at `path`, and return its rows."""
    with closing(apsw.Connection(str(path))) as connection:
        return connection.execute(statement, params).fetchall()
