"""Citation extraction and staleness checks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.git.code.citations import find_citations
from salience.git.code.staleness import check_citations
from tests.helpers.git_repository import Repo

MODULE_SOURCE = "".join(f"value_{index} = {index}\n" for index in range(20))


def find_drifts(repo, basis, text):
    """Map each drifted citation in `text` to its new path, or to None if it was removed."""
    git = repo.git
    results = check_citations(git, git.resolve_commit(), {basis: find_citations(text)})
    return {citation.name: drift.moved_to for citation, drift in results.get(basis, {}).items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See src/app.py:12, (./lib/a.js) and setup.cfg.", ["src/app.py", "lib/a.js", "setup.cfg"]),
        (r"Edit src\app.py and `src/b.py#L3-L9`", ["src/app.py", "src/b.py"]),
        ("`app/(shop)/[id]/page.tsx`", ["app/(shop)/[id]/page.tsx"]),
        ("Call load_user, getUser or UserService.", ["load_user", "getUser", "UserService"]),
        ("`save(a, b)`, flush() and Store.open", ["save", "flush", "Store.open"]),
        ("Run `pytest tests/a.py::test_b -x`", ["tests/a.py", "test_b"]),
        ("请调用load_user函数", ["load_user"]),
        ("PostgreSQL, GitHub, tRPC, macOS, GraphQL and Node.js, e.g. for user(s)", []),
        ("https://example.com/src/load_user.py and /etc/hosts", []),
    ],
)
def test_find_citations_extracts_paths_and_symbols(text, expected):
    assert [citation.name for citation in find_citations(text)] == expected


@settings(derandomize=True, deadline=None)
@given(st.text("aB_./:`() \n#-é"))
def test_citation_is_nonempty_substring_of_text(text):
    assert all(citation.name and citation.name in text for citation in find_citations(text))


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("a.py", "def loadUser(): pass"),
        ("a.py", "loadUser = 1"),
        ("a.js", "exports.loadUser = function () {}"),
        ("a.ts", "export const loadUser = () => 1"),
        ("a.go", "package a\nfunc (s S) loadUser() {}"),
        ("a.rs", "impl S { fn loadUser() {} }"),
        ("A.java", "class A {\n  void loadUser() {}\n}"),
    ],
)
def test_removed_symbol_is_stale_despite_mentions_in_prose(tmp_path, path, source):
    repo = Repo(tmp_path)
    basis = repo.commit("Add", {path: source})
    comment = "# loadUser\n" if path.endswith(".py") else "// loadUser\n"
    repo.commit("Rename", {path: comment + source.replace("User", "Users"), "NEWS.md": "loadUser"})
    assert find_drifts(repo, basis, "Always go through loadUser") == {"loadUser": None}


def test_external_or_existing_symbol_is_not_stale(tmp_path):
    repo = Repo(tmp_path)
    source = (
        "from requests import HTTPAdapter\nclass GitHub: pass\ndef loads(): pass\n"
        "def moved_away(): local_name = os.path.expand_user()\n"
    )
    basis = repo.commit("Add", {"codec.py": source, "kept.py": "a = 1"})
    repo.commit("Change", {"codec.py": None, "kept.py": "b = 2", "new.py": "def moved_away(): 1"})
    text = (
        "On GitHub and/or CI, `HTTPAdapter`, `json.loads`, `os.path.expand_user`, local_name, "
        "moved_away() in kept.py, planned_thing in src/future.py"
    )
    assert find_drifts(repo, basis, text) == {}
    assert find_drifts(repo, basis, "`codec.loads`, `GitHub`") == {
        "codec.loads": None,
        "GitHub": None,
    }


def test_renamed_path_is_followed_despite_later_edits(tmp_path):
    repo = Repo(tmp_path)
    other_source = MODULE_SOURCE.replace("value", "other")
    basis = repo.commit(
        "Add", {"src/old/a.py": MODULE_SOURCE, "src/b c.py": other_source, "src/gone.py": "x = 1"}
    )
    repo.commit("Move", {"src/old/a.py": None, "src/new/a.py": MODULE_SOURCE, "src/gone.py": None})
    repo.commit("Move", {"src/b c.py": None, "src/c.py": other_source})
    repo.commit("Move", {"src/c.py": None, "lib/d.py": other_source})
    repo.commit("Rewrite", {"lib/d.py": "nothing = 'alike'"})
    assert find_drifts(repo, basis, "src/old/ has a.py, old/a.py; `src/b c.py`; gone.py") == {
        "src/old/": "src/new",
        "old/a.py": "src/new/a.py",
        "src/b c.py": "lib/d.py",
        "gone.py": None,
    }


def test_citation_is_checked_against_its_basis_commit(tmp_path):
    repo = Repo(tmp_path)
    first = repo.commit("Start", {"a.py": "a = 1"})
    second = repo.commit("Add", {"b.py": "def load_user(): pass"})
    head = repo.commit("Remove", {"b.py": None})
    citations_by_commit = dict.fromkeys(
        [first, second, head, "0" * 40], find_citations("load_user in b.py")
    )
    results = check_citations(repo.git, head, citations_by_commit)
    assert list(results) == [second]
    assert [drift.is_stale for drift in results[second].values()] == [True, True]
