"""`salience doctor`, with a temporary home directory."""

import json
import os
from pathlib import Path

import pytest

import salience
from salience.agents import diagnostics
from salience.agents.clients.setup import set_up_client
from salience.agents.diagnostics import run_diagnostics
from salience.agents.hooks.error_log import get_log_path, log_failure
from salience.factory import StoreConfig
from tests.helpers.fakes import embed_bag_of_words
from tests.helpers.git_repository import Repo


def find_problems(store_path, area, directory=".", **options):
    """Return the warnings and faults in `area` as text, and assert that every problem has a fix."""
    config = StoreConfig(**{"store": str(store_path), "embedder": "none"} | options)
    findings = run_diagnostics(config, Path(directory))
    problems = [finding for finding in findings if finding.level != "ok"]
    assert all(problem.fix for problem in problems)
    return [
        f"{problem.level}: {problem.detail} {problem.fix}"
        for problem in problems
        if problem.area == area
    ]


def corrupt_index(store):
    with store._scope.backend.write("default") as table:
        table.execute("UPDATE blocks SET checksum = checksum + 1")


def test_doctor_reports_ok_for_working_setup(cli, tmp_path):
    del cli.env["SALIENCE_STORE"]
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"a.py": "x = 1\n"})
    cli("init", cwd=repo.path)
    set_up_client("claude-code")
    report = cli.run_json("doctor", cwd=repo.path)
    assert report["ok"]
    assert [(finding["area"], finding["level"]) for finding in report["findings"]] == [
        (area, "ok") for area in ("store", "model", "repository", "clients", "hook")
    ]


def test_fault_exits_one_and_prints_fix(cli, path):
    path.parent.mkdir()
    path.write_text("This is a text file, not a SQLite database.")
    result = cli("doctor", check=False)
    assert result.returncode == 1
    first_line, second_line, *_ = result.stdout.splitlines()
    assert (
        first_line.startswith("fault")
        and "not a Salience store" in first_line
        and "Fix:" in second_line
    )


def test_doctor_creates_and_downloads_nothing(cli, path, tmp_path):
    cache = tmp_path / "models"
    text = cli("doctor", "--embedder", "default", HF_HUB_CACHE=str(cache)).stdout
    assert "not downloaded yet" in text and "There is no store" in text and "salience setup" in text
    assert not (path.parent.exists() or cache.exists() or any(Path.home().iterdir()))


def test_encrypted_store_without_passphrase_is_fault(path, tmp_path):
    salience.open(path, passphrase="open sesame", embedder=None).close()
    [problem] = find_problems(path, "store")
    assert problem.startswith("fault") and "keychain" in problem
    key_file = tmp_path / "key"
    key_file.write_text("open sesame\n")
    assert find_problems(path, "store", key_file=str(key_file)) == []


def test_corrupt_index_is_fault(path):
    with salience.open(path, embedder=None) as store:
        store.remember("Alpha")
        corrupt_index(store)
    [problem] = find_problems(path, "store")
    assert problem.startswith("fault") and "verify --repair" in problem


def test_large_store_is_partially_verified(path, monkeypatch):
    monkeypatch.setattr(diagnostics, "_MAX_VERIFIED_SLOTS", 1)
    with salience.open(path, embedder=embed_bag_of_words) as store:
        store.remember_many([{"content": "Alpha"}, {"content": "Beta"}])
        finding = run_diagnostics(StoreConfig(str(path), embedder="none"), Path())[0]
        assert finding.level == "ok" and "`salience verify` checks all" in finding.detail
        corrupt_index(store)
    assert "verify --repair" in find_problems(path, "store")[0]


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_world_readable_store_is_reported(path):
    salience.open(path, embedder=None).close()
    path.chmod(0o644)
    assert "chmod 600" in find_problems(path, "store")[0]


def test_missing_vectors_and_model_mismatch_are_reported(path):
    salience.OnnxEmbedder().embed(["downloaded"])
    with salience.open(path, embedder=None) as store:
        store.remember("Alpha")
    assert "reembed --missing" in find_problems(path, "store", embedder=None)[0]
    with salience.open(path, embedder=embed_bag_of_words) as store:
        store.embed_missing()
    [problem] = find_problems(path, "store", embedder=None)
    assert problem.startswith("fault") and "another model" in problem


def test_directory_without_model_is_fault(path, tmp_path):
    assert find_problems(path, "model", embedder=str(tmp_path))[0].startswith("fault")


def test_shallow_untracked_misconfigured_repository_is_reported(path, tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("One")
    repo.commit("Two", {".salience.toml": "budget = 'lots'\n"})
    settings, shallow, untracked = find_problems(
        path, "repository", repo.clone(tmp_path / "c", "--depth=1").path
    )
    assert settings.startswith("fault") and "budget" in settings
    assert "--unshallow" in shallow and "salience init" in untracked


def test_missing_client_command_is_fault(path):
    set_up_client("cursor")
    settings_path = Path.home() / ".cursor" / "mcp.json"
    settings = json.loads(settings_path.read_text())
    settings["mcpServers"]["salience"]["command"] = str(Path.home() / "missing" / "salience")
    settings_path.write_text(json.dumps(settings))
    [problem] = find_problems(path, "clients")
    assert problem.startswith("fault: Cursor") and "salience setup cursor" in problem


def test_recent_hook_failures_are_reported(path):
    log_failure("codex", "It broke.")
    with get_log_path().open("a") as log:
        log.write('{"at": "2001-01-01T00:00:00+00:00", "client": null, "message": "Old"}\n{"at\n')
    log_failure("codex", "It broke.")
    [problem] = find_problems(path, "hook")
    assert "2 times" in problem and "under codex: It broke." in problem
