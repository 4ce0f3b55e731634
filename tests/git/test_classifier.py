"""Classifying commits by what their diff shows about their subject."""

import pytest

from salience.git.history.classifier import Evidence, compute_confidence
from salience.git.history.mining import mine_commits
from tests.helpers.git_repository import Repo

CSPROJ = "<Project><TargetFrameworks>{}</TargetFrameworks></Project>\n"


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path)


def mine_change(repo, message, old_files, new_files, *options):
    repo.commit("Start", {"app/main.py": "x = 1\n", **old_files})
    (commit,) = mine_commits(repo.git, [repo.commit(message, new_files, *options)])
    return commit


@pytest.mark.parametrize(
    ("path", "declaration"),
    [
        ("app/client.py", "def fetch_all(url):"),
        ("app/client.go", "func (c *Client) FetchAll(url string) error {"),
        ("app/client.rs", "pub async fn fetch_all(url: &str) {"),
        ("app/client.ts", "export const fetchAll = () => {"),
        ("app/Client.java", "  public static List<String> fetchAll(String url) {"),
    ],
)
def test_removing_public_declaration_is_decision(repo, path, declaration):
    commit = mine_change(repo, "Remove bulk fetching", {path: f"a\n{declaration}\n"}, {path: "a\n"})
    assert commit.is_decision
    assert "api-removal" in commit.triggers


@pytest.mark.parametrize(
    ("old_line", "new_line"),
    [("def _fetch_all(url):", ""), ("def fetch(url, retry):", "def fetch(url):"), ("retry()", "")],
)
def test_removal_that_keeps_public_declarations_is_routine(repo, old_line, new_line):
    old_files = {"app/client.py": f"a\n{old_line}\n"}
    new_files = {"app/client.py": f"a\n{new_line}\n"}
    assert not mine_change(repo, "Remove the second retry", old_files, new_files).is_decision


@pytest.mark.parametrize(
    ("message", "entry"),
    [
        ("Drop expired cookies instead of storing them", "Drop expired cookies from the jar."),
        ("Add the name casing rules", "Names are now lower case instead of mixed."),
        ("Update the adoption agency algorithm", "Misnested tags are no longer lost."),
    ],
)
def test_bug_fix_with_keywords_and_changelog_entry_is_routine(repo, message, entry):
    files = {"app/main.py": "x = 2\n", "tests/test_main.py": "y\n", "CHANGES.md": f"- {entry}\n"}
    assert not mine_change(repo, message, {}, files).is_decision


def test_changing_target_frameworks_is_decision(repo):
    old_files = {"App.csproj": CSPROJ.format("net8.0;net10.0")}
    new_files = {"App.csproj": CSPROJ.format("net10.0")}
    assert "platform-setting" in mine_change(repo, "Update", old_files, new_files).triggers


def test_new_contribution_rule_is_decision_but_rewording_is_not(repo):
    rule = "Pull requests must name an issue.\nOpen one first.\nWait for a reply.\nThen fork.\n"
    old_files = {"CONTRIBUTING.md": "Welcome.\n"}
    commit = mine_change(repo, "Set expectations", old_files, {"CONTRIBUTING.md": rule * 2})
    assert commit.is_decision
    reworded_files = {"CONTRIBUTING.md": rule.replace("name", "cite") * 2}
    assert not mine_change(repo, "Reword", {}, reworded_files).is_decision


def test_bot_update_is_routine_whatever_its_diff_shows(repo):
    old_files = {"package.json": '{"dependencies": {"a": "1"}}'}
    new_files = {"package.json": '{"dependencies": {"b": "1"}}'}
    author = "--author=renovate[bot] <bot@example.com>"
    assert not mine_change(
        repo, "feat!: replace a with b", old_files, new_files, author
    ).is_decision


def test_context_scales_keywords_but_not_explicit_triggers():
    factors = {"chore": 0.5, "adoption": 2.0}
    contexts = frozenset({"chore"})
    assert compute_confidence(Evidence({"adoption": 1.0}, frozenset()), factors) == 0.86
    assert compute_confidence(Evidence({"adoption": 1.0}, contexts), factors) == 0.63
    assert compute_confidence(Evidence({"breaking": 2.0}, contexts), factors) == 0.86
