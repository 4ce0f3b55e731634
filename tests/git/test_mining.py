"""Mining decisions from real commits."""

import json

import pytest

from salience.git.history.commits import list_commits
from salience.git.history.mining import find_supersessions, mine_commits
from tests.helpers.git_repository import Repo


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path)
    repo.commit("Start", {"app/main.py": "x = 1\n"})
    return repo


def commit_and_mine(repo, message, files=None, *options):
    (commit,) = mine_commits(repo.git, [repo.commit(message, files, *options)])
    return commit


def make_pyproject(python="3.9", *dependencies):
    text = f'[project]\nrequires-python = ">={python}"\ndependencies = {json.dumps(dependencies)}\n'
    return {"pyproject.toml": text}


def find_superseded(repo):
    return find_supersessions(mine_commits(repo.git, list_commits(repo.git)))


@pytest.mark.parametrize(
    "message",
    [
        "Adopt Kafka",
        "Use PostgreSQL instead of MySQL",
        "Replace Redis with Memcached",
        "refactor(api): migrate the client to gRPC",
        "Deprecate the v1 endpoints",
        "Drop support for Windows 7",
        "feat(api)!: rename the id field",
        "Rename the id field\n\nBREAKING CHANGE: clients must send uid.",
        "Sessions expire by default",
        "Decision: one queue for each tenant",
    ],
)
def test_decision_keywords_classify_commit_as_decision(repo, message):
    commit = commit_and_mine(repo, message, {"app/main.py": "x = 2\n"})
    assert commit.is_decision
    assert commit.triggers
    assert commit.importance > 0.5


@pytest.mark.parametrize(
    "message",
    [
        "Replace typo with word",
        "Fix a crash on empty input",
        "Remove unused option parsing",
        "Use tmp_path instead of tmpdir",
        "test: switch to the new fixture",
        "Release 2.0",
        "Address linter deprecation warnings",
        "Add paging\n\n- [ ] This is a breaking change\n\nBREAKING CHANGES: none",
    ],
)
def test_routine_message_is_not_decision(repo, message):
    commit = commit_and_mine(repo, message, {"app/main.py": "x = 2\n"})
    assert (commit.is_decision, commit.triggers) == (False, ())
    assert commit.importance <= 0.5


def test_text_includes_diff_facts_and_rationale(repo):
    repo.commit("Lint", {".flake8": "[flake8]\n"})
    body = (
        "<!-- Describe your change -->\n## Summary\nOne tool is faster than three.\n"
        "- [x] Tests pass\n\nFixes #12, closes #13\nSigned-off-by: Test <test@example.com>"
    )
    commit = commit_and_mine(
        repo, f"Update tooling (#7)\n\n{body}", {".flake8": None, "ruff.toml": "#\n"}
    )
    assert commit.summary == "Update tooling — removes flake8; adds ruff"
    assert "ruff (linter and formatter)" in commit.text
    assert "One tool is faster than three." in commit.text.splitlines()
    assert commit.is_decision


def test_text_includes_changelog_entry(repo):
    files = {"app/main.py": "x = 2\n", "CHANGES.md": "## 2.0\n- Cookies are signed with SHA-256.\n"}
    assert (
        commit_and_mine(repo, "Tweak", files).text.splitlines()[1]
        == "Cookies are signed with SHA-256."
    )


def test_text_omits_setting_values(repo):
    text = commit_and_mine(
        repo, "Configure", {".npmrc": "ignore-scripts=true\ntoken=hunter2\n"}
    ).text
    assert "ignore-scripts" in text
    assert "hunter2" not in text


def test_version_bump_or_moved_declaration_is_not_decision(repo):
    setup_py = "setup(install_requires=['click>=7'], python_requires='>=3.9')"
    repo.commit("Package", {"setup.py": setup_py})
    assert not commit_and_mine(repo, "Update", {"setup.py": setup_py.replace("7", "8")}).is_decision
    assert not commit_and_mine(repo, "Modernise", make_pyproject("3.9", "Click>=8")).is_decision
    assert not commit_and_mine(repo, "Tidy", {"setup.py": None}).is_decision


def test_invalid_manifest_yields_no_dependency_changes(repo):
    repo.commit("Package", make_pyproject("3.9", "click"))
    assert not commit_and_mine(repo, "Oops", {"pyproject.toml": "[project"}).is_decision
    assert not commit_and_mine(repo, "Mend", make_pyproject("3.9", "click")).is_decision


def test_example_or_vendored_manifest_is_not_decision(repo):
    manifest = '{"dependencies": {"left-pad": "1"}}'
    files = {"examples/a/package.json": manifest, "vendor/b/package.json": manifest}
    assert not commit_and_mine(repo, "More", files).is_decision


def test_new_package_is_decision_but_new_file_is_not(repo):
    commit = commit_and_mine(
        repo, "Invoices", {"src/billing/a.py": "a\n", "tests/test_a.py": "b\n"}
    )
    assert (commit.triggers, commit.module) == (("package",), "billing")
    assert not commit_and_mine(repo, "More", {"src/billing/b.py": "b\n"}).is_decision


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        ("py", "import zod"),
        ("ts", "import { z } from 'zod'"),
        ("go", '\t"zod"'),
        ("rs", "use zod::Z;"),
    ],
)
def test_new_import_in_many_files_is_decision(repo, suffix, line):
    paths = [f"app/m{number}.{suffix}" for number in range(6)]
    assert not commit_and_mine(repo, "Modules", dict.fromkeys(paths, "x\n")).is_decision
    commit = commit_and_mine(repo, "Validate", dict.fromkeys(paths, f"{line}\nx\n"))
    assert commit.is_decision
    assert commit.summary == "Validate — imports zod in 6 files"


def test_internal_import_is_not_decision(repo):
    paths = [f"src/shop/m{number}.py" for number in range(6)]
    commit_and_mine(repo, "Modules", dict.fromkeys(paths, "x\n"))
    assert not commit_and_mine(
        repo, "Tidy", dict.fromkeys(paths, "from shop.db import a\nx\n")
    ).is_decision


def test_jvm_import_is_decision_only_if_package_is_external(repo):
    paths = [f"src/main/java/org/shop/cart/M{number}.java" for number in range(6)]
    commit_and_mine(repo, "Modules", dict.fromkeys(paths, "x\n"))
    internal_files = dict.fromkeys(paths, "import org.shop.db.Row;\nx\n")
    assert not commit_and_mine(repo, "Rows", internal_files).is_decision
    external_files = dict.fromkeys(paths, "import org.jspecify.annotations.Nullable;\nx\n")
    assert commit_and_mine(repo, "Annotate", external_files).is_decision


def test_large_commit_is_truncated(repo):
    files = {f"app/{number}.py": f"{number}\n" for number in range(450)}
    commit = commit_and_mine(repo, "word " * 5000 + "\n\n" + "because " * 50_000, files)
    assert len(commit.files) == 50
    assert len(commit.text.split()) <= 100
    assert len(commit.summary.split()) <= 20


def test_ignored_paths_are_omitted(repo):
    private_files = {"private/package.json": "{}", "private/CHANGES.md": "The secret plan.\n"}
    hashes = [
        repo.commit("Mixed", {"app/main.py": "x = 2\n", **private_files}),
        repo.commit("Hidden", {"private/b.py": ""}),
    ]
    (commit,) = mine_commits(repo.git, hashes, is_ignored=lambda path: path.startswith("private/"))
    assert (commit.text, commit.files) == ("Mixed", ("app/main.py",))


def test_revert_records_target_and_is_not_decision(repo):
    target = repo.commit("Adopt Redis", make_pyproject("3.9", "redis"))
    repo.run_git("revert", target)
    first = repo.get_head()
    repo.run_git("revert", first)
    revert, reapply = mine_commits(repo.git, [first, repo.get_head()])
    assert (revert.reverts, revert.is_decision, revert.decided_subjects) == ((target,), False, ())
    assert (reapply.reverts, reapply.is_decision) == ((first,), False)


def test_revert_target_is_found_by_title_when_hash_is_missing(repo):
    target = repo.commit("Adopt Redis (#4)")
    message = f'Revert "Adopt Redis (#4)" (#5)\n\nThis reverts commit {"1" * 40}.'
    assert commit_and_mine(repo, message).reverts == (target,)
    assert commit_and_mine(repo, "chore: revert #4 (#6)").reverts == (target,)
    assert (
        commit_and_mine(repo, f"Partially revert Redis\n\nThis reverts commit {target}.").reverts
        == ()
    )


def test_merge_revert_includes_merged_commits(repo):
    repo.run_git("switch", "-c", "topic")
    target = repo.commit("Adopt Redis", {"a": "a"})
    repo.run_git("switch", "main")
    repo.commit("Other", {"b": "b"})
    repo.run_git("merge", "topic")
    merge = repo.get_head()
    repo.run_git("revert", "-m1", merge)
    (revert,) = mine_commits(repo.git, [merge, repo.get_head()])
    assert set(revert.reverts) == {target, merge}


def test_later_minimum_version_supersedes_earlier(repo):
    first = repo.commit("Package", make_pyproject("3.8"))
    second = commit_and_mine(repo, "Drop Python 3.8 and 3.9", make_pyproject("3.10"))
    third = repo.commit("Update metadata", make_pyproject("3.11"))
    assert "minimum supported Python version to 3.10 (from 3.8)" in second.text
    assert find_superseded(repo) == {first: second.hash, second.hash: third}


@pytest.mark.parametrize(
    ("message", "dependencies"),
    [
        ("Update metadata", ["six", "httpx"]),
        ("Require Python 3.9 and drop six", []),
        ("Require Python 3.9 and switch to async handlers", ["six"]),
        ("Deprecate the Python client", ["six"]),
    ],
)
def test_commit_with_other_decisions_is_not_superseded(repo, message, dependencies):
    repo.commit("Package", make_pyproject("3.8", "six"))
    compound_decision = repo.commit(message, make_pyproject("3.9", *dependencies))
    repo.commit("Drop Python 3.9", make_pyproject("3.10", *dependencies))
    assert compound_decision not in find_superseded(repo)


def test_dependency_replacement_is_superseded_by_next_replacement(repo):
    repo.commit("Package", make_pyproject("3.9", "requests"))
    first = repo.commit("Switch to httpx", make_pyproject("3.9", "httpx"))
    second = repo.commit("Switch to niquests", make_pyproject("3.9", "niquests"))
    assert find_superseded(repo) == {first: second}


def test_monorepo_packages_have_separate_subjects(repo):
    def make_package_json(directory, version):
        return {f"packages/{directory}/package.json": json.dumps({"engines": {"node": version}})}

    repo.commit("Packages", make_package_json("a", ">=16") | make_package_json("b", ">=16"))
    assert (
        "to 18 (from 16) in packages/a"
        in commit_and_mine(repo, "Raise a", make_package_json("a", ">=18")).summary
    )
    repo.commit("Raise b", make_package_json("b", ">=20"))
    assert find_superseded(repo) == {}
