"""The `salience` command as a subprocess."""

import json
import re

import click
import pytest

from salience import Hit, ScoreBreakdown
from salience.cli import COMMANDS
from salience.cli.recall import _format_breakdown
from tests.helpers.git_repository import Repo


def test_remember_recall_and_context_work_with_default_model(cli):
    model_env = {"SALIENCE_EMBEDDER": "default"}
    cat_id = cli("remember", "The office cat is called Mango", **model_env).stdout.strip()
    cli("remember", "--type", "decision", input="\ufeffInternal APIs use tRPC\r\n", **model_env)
    hits = cli.run_json("recall", "our pet's name", **model_env)
    assert (hits[0]["memory"]["id"], hits[1]["memory"]["content"]) == (
        cat_id,
        "Internal APIs use tRPC",
    )
    assert sum(hits[0]["breakdown"].values()) == pytest.approx(hits[0]["score"])
    explanation = cli("recall", "pet", "-k", 1, "--explain", **model_env).stdout
    assert re.search(
        r"similarity █+\s+\(meaning.*recency.*importance.*usage", explanation, re.DOTALL
    )
    assert set(cli.run_json("context", "--budget", 200)) == {
        "text",
        "tokens",
        "memories",
        "omitted",
        "warning",
    }


def test_breakdown_of_zero_score_has_no_bars_or_signals():
    hit = Hit(None, 0.0, ScoreBreakdown(0.0, 0.0, -1e-9, 0.0), {"meaning": 0.0})
    lines = [click.unstyle(line).split() for line in _format_breakdown(hit, 1.0)]
    assert lines == [["+0.000", name] for name in ("similarity", "recency", "importance", "usage")]


def test_offline_recall_prints_one_keyword_fallback_warning(cli, tmp_path):
    offline_env = {"SALIENCE_EMBEDDER": "default", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    cli("remember", "red fox", **offline_env)
    result = cli("recall", "fox", **offline_env)
    assert "red fox" in result.stdout
    assert re.fullmatch(r".*by keyword.*\n", result.stderr)
    assert cli.run_json("reembed", "--missing", "--embedder", "default") == {"embedded": 1}


def test_file_option_resolves_relative_to_repository_root(cli, tmp_path):
    repo = Repo(tmp_path / "project")
    repo.commit("Start", {"src/pay.py": "", "docs/index.md": ""})
    subdirectory = repo.path / "src"
    cli("remember", "Unrelated", "--file", "../docs/index.md", cwd=subdirectory)
    created = cli.run_json("remember", "Amounts are in cents", "--file", "pay.py", cwd=subdirectory)
    assert created["files"] == ["src/pay.py"]
    for path in "./pay.py", "src/pay.py", subdirectory / "pay.py", ".":
        matches = cli.run_json("memory", "list", "--file", path, cwd=subdirectory)
        assert [memory["id"] for memory in matches] == [created["id"]]
    context = cli("context", "--file", "./pay.py", cwd=subdirectory).stdout
    assert context.startswith(f"## Relevant\n- [{created['id'][:8]}")
    assert "empty" in cli.run_failing("forget", "--yes", "--file", "", cwd=subdirectory)


def test_memory_commands_supersede_edit_reverse_and_forget(cli):
    first = cli.run_json(
        "remember", "Use REST", "--type", "decision", "--key", "api", "--tag", "a:b:c"
    )
    second = cli.run_json("remember", "Use tRPC", "--type", "decision", "--key", "api")
    short_id = second["id"][:8]
    cli("context")
    inspected = json.loads(cli("memory", "inspect", short_id).stdout)
    assert (first["tags"], inspected["metadata"]) == ({"a": "b:c"}, {"retrieveCount": 1})
    assert inspected["qualityBreakdown"] == {
        "recency": 40,
        "commitAssociation": 0,
        "manualCapture": 20,
        "retrievalFrequency": 2,
        "contradiction": 0,
        "total": 62,
    }
    assert cli.run_json("memory", "edit", short_id, "Use gRPC", "--pin")["pinned"]
    cli("decisions", "reverse", short_id, "--reason", "too heavy")
    assert cli.run_json("decisions") == []
    assert re.search(
        "REST.*tRPC.*gRPC.*too heavy", cli("memory", "history", short_id).stdout, re.DOTALL
    )
    cli("decisions", "reverse", short_id, "--undo")
    assert "[pinned] Use gRPC" in cli("decisions").stdout
    assert cli.run_json("status")["types"] == {"decision": 1}
    assert cli.run_json("forget", short_id)["forgotten"] == 3


def test_remember_supersedes_inherits_omitted_fields(cli):
    cli.env["SALIENCE_AGENT"] = "ann"
    options = "--type", "convention", "--module", "web", "--file", "package.json", "--shared"
    original = cli.run_json("remember", "Use npm", *options)
    inheriting = cli.run_json("remember", "Use pnpm", "--supersedes", original["id"])
    overriding = cli.run_json(
        "remember", "Use bun", "--supersedes", inheriting["id"], "--module", "tools"
    )
    names = "type", "module", "files", "shared"
    assert [inheriting[name] for name in names] == ["convention", "web", ["package.json"], True]
    assert [overriding[name] for name in names] == ["convention", "tools", ["package.json"], True]
    assert not cli.run_json("remember", "Unrelated")["shared"]


def test_store_options_are_accepted_before_and_after_command(cli, tmp_path):
    other_path = tmp_path / "other.db"
    cli("--store", other_path, "--namespace", "n", "remember", "x", "--metadata", '{"n": 3}')
    list_arguments = ["memory", "list", "--store", other_path, "--namespace", "n", "--metadata"]
    assert len(cli.run_json(*list_arguments, '{"n": {"gte": 3}}')) == 1
    assert cli.run_json(*list_arguments, '{"n": 4}') == []


def test_read_command_does_not_create_store(cli, path):
    assert cli.run_json("memory", "list") == []
    assert not path.exists()


def test_output_escapes_terminal_control_characters(cli):
    text = "x \x1b]0;title\x07 \x9b2J \u202e\r"
    result = cli("remember", text, "--json")
    assert json.loads(result.stdout)["content"] == text
    outputs = [result, cli("memory", "list"), cli("recall", "x"), cli("context")]
    assert not any(re.search("[\x07\x1b\x9b\u202e]", output.stdout) for output in outputs)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["remember", " "], "empty"),
        (["remember", "x", "--importance", "nan"], "finite"),
        (["remember", "x", "--tag", "nocolon"], "KEY:VALUE"),
        (["remember", "x", "--commit", "HEAD"], "repository"),
        (["recall", "x", "--since", "tuesday"], "not a date"),
        (["recall", "x", "-k", "many"], "not a valid integer"),
        (["memory", "inspect", "uuuu"], "No memory"),
        (["forget", "uuuu"], "No memory"),
    ],
)
def test_invalid_input_prints_one_error_line(cli, path, arguments, expected_message):
    path.parent.mkdir()
    path.touch()
    assert expected_message in cli.run_failing(*arguments)


@pytest.mark.parametrize("command", [["context"], ["memory", "list"], ["memory", "inspect"]])
def test_read_without_query_skips_slow_imports(cli, command):
    memory = cli.run_json("remember", "x")
    arguments = [*command, memory["id"]] if "inspect" in command else command
    result = cli(*arguments, SALIENCE_EMBEDDER="default", PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "apsw" in imported
    assert not imported & {"onnxruntime", "tokenizers", "huggingface_hub", "mcp", "asyncio"}
    assert ("numpy" in imported) == ("inspect" in command)  # only `inspect` searches for links


def test_help_and_completion_list_every_command(cli):
    names = [name for group in COMMANDS.values() for name in group]
    assert re.findall(r"^  ([a-z]+) {2,}\w", cli("--help").stdout, re.MULTILINE) == names
    assert "_SALIENCE_COMPLETE" in cli("completion", "zsh").stdout
    completion_env = {
        "_SALIENCE_COMPLETE": "bash_complete",
        "COMP_WORDS": "salience reca",
        "COMP_CWORD": "1",
    }
    assert cli(**completion_env).stdout.split() == ["plain,recall"]


def test_editing_a_superseded_memory_says_that_it_is_not_served(cli):
    old_id = cli("remember", "Use REST").stdout.strip()
    cli("remember", "Use gRPC", "--supersedes", old_id)
    assert "It is superseded" in cli("memory", "edit", old_id, "--pin").stderr
