"""The documentation: examples run, links resolve, and the reference pages are complete."""

import json
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import salience
from salience.cli import COMMANDS

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
DOCS_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *DOCS_PAGES]

# The fixture that an example needs, by a string that occurs in the example.
EXAMPLE_FIXTURES = {
    "SHARD_URLS": "postgres_shards",
    "Runner.run": "mock_openai_server",
    "notes.csv": "notes_file",
    "questions.csv": "questions_file",
    "your-project": "project_repository",
}
# The output of an example, by a string that occurs in the example.
EXPECTED_OUTPUT = {
    "which protocol": "tRPC",
    "session.turns": "We deploy on Tuesdays.",
    "store.checkpoint": "Goal: Add billing",
    "SalienceStore": "allergic to peanuts",
    "Runner.run": "Hello from the mock",
    "find_path_memories": "Describe the project",
}


def collect_examples():
    return [
        pytest.param(source, id=f"{page.name}-{number}")
        for page in PAGES
        for number, source in enumerate(
            re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1
        )
    ]


def read_anchors(page):
    """Return the fragment identifiers that GitHub generates for the headings of `page`."""
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


class MockResponsesHandler(BaseHTTPRequestHandler):
    """Answers every POST with one assistant message, in the format of OpenAI's Responses API."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        message = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": "Hello from the mock", "annotations": []}],
        }
        body = json.dumps({"id": "resp_1", "object": "response", "output": [message]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def mock_openai_server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), MockResponsesHandler) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever).start()
        yield
        server.shutdown()


@pytest.fixture
def postgres_shards(postgres_url, monkeypatch):
    monkeypatch.setenv("SHARD_URLS", f"{postgres_url} {postgres_url}")


@pytest.fixture
def notes_file():
    shutil.copy(ROOT / "tests" / "fixtures" / "formats" / "notes.csv", "notes.csv")


@pytest.fixture
def questions_file():
    with salience.open() as store:
        store.remember("Internal APIs use tRPC", key="api")
    Path("questions.csv").write_text("query,evidence\nWhich APIs?,api\n")


@pytest.fixture
def project_repository():
    Path("your-project").mkdir()
    Path("your-project", "README.md").write_text("# Project\n")
    git = ["git", "-C", "your-project", "-c", "user.name=Ann", "-c", "user.email=ann@example.com"]
    for arguments in ["init"], ["add", "README.md"], ["commit", "-m", "Describe the project"]:
        subprocess.run([*git, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("source", collect_examples())
def test_python_example_runs(source, request):
    for marker, fixture_name in EXAMPLE_FIXTURES.items():
        if marker in source:
            request.getfixturevalue(fixture_name)
    process = subprocess.run(
        [sys.executable, "-c", source], input="", capture_output=True, encoding="utf-8", timeout=300
    )
    assert process.returncode == 0, process.stderr
    for marker, expected in EXPECTED_OUTPUT.items():
        if marker in source:
            assert expected in process.stdout


def test_every_example_marker_matches_an_example():
    sources = "".join(example.values[0] for example in collect_examples())
    assert [marker for marker in EXAMPLE_FIXTURES | EXPECTED_OUTPUT if marker not in sources] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_mentioned_scripts_exist(page):
    paths = re.findall(r"\b(?:benchmarks|scripts)/[\w-]+\.\w+", page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_architecture_page_mentions_only_existing_modules():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`([\w/]+\.py)`", text)
    assert paths
    assert [path for path in paths if not (ROOT / "src" / "salience" / path).exists()] == []


def test_readme_links_to_every_page():
    readme = README.read_text("utf-8")
    assert [page.name for page in DOCS_PAGES if f"(docs/{page.name})" not in readme] == []


def test_cli_page_lists_every_command():
    manual = (ROOT / "docs" / "cli.md").read_text("utf-8")
    assert [name for group in COMMANDS.values() for name in group if f"`{name}" not in manual] == []


def test_api_reference_is_up_to_date():
    command = [sys.executable, ROOT / "scripts" / "generate_api_reference.py", "--check"]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr


def test_api_reference_covers_every_exported_name():
    anchors = read_anchors(ROOT / "docs" / "api.md")
    assert [name for name in salience.__all__ if name.lower() not in anchors] == []
