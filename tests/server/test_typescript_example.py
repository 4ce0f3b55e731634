"""The TypeScript example, with types generated from a real server's OpenAPI document."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import salience
from tests.helpers.api_server import create_secret, run_server

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "typescript"


def test_example_type_checks_and_runs(path, tmp_path):
    modules_directory = EXAMPLE_DIRECTORY / "node_modules"
    if not (shutil.which("npm") and modules_directory.is_dir()):
        skip_or_fail = pytest.fail if os.environ.get("CI_REQUIRE_ALL") == "1" else pytest.skip
        skip_or_fail("needs Node, and `npm install` in examples/typescript")
    directory = tmp_path / "example"
    shutil.copytree(EXAMPLE_DIRECTORY, directory, ignore=shutil.ignore_patterns("node_modules"))
    (directory / "node_modules").symlink_to(modules_directory)
    with salience.open(path, embedder=None) as store:
        secret = create_secret(store)
    with run_server(path, tmp_path / "server.log") as server:
        env = os.environ | {
            "SALIENCE_URL": server.url,
            "SALIENCE_TOKEN": secret,
            "NO_PROXY": "127.0.0.1",
            "npm_config_update_notifier": "false",
        }

        def run_script(name):
            command = ["npm", "run", "--silent", name]
            return subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)

        for name in "generate", "check", "start":
            process = run_script(name)
            assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("reset on Mondays") == 2 and "Erased 1" in process.stdout

    # The types are precise enough to reject a wrong field.
    source_path = directory / "main.ts"
    source_path.write_text(source_path.read_text().replace("budget: 500", 'budget: "500"'))
    assert "not assignable to type 'number'" in run_script("check").stdout
