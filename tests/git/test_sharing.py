"""Tests of memories that are shared through files in the repository."""

import logging
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import salience
from salience.core.drafts import create_default_memory, create_draft
from salience.errors import InvalidInput, RepositoryError
from salience.git.sharing.file_format import parse_shared_file, render_shared_file
from tests.helpers.fakes import Command, FakeClock, get_contents
from tests.helpers.git_repository import Repo

RULE = "Never run the migrations against the replica"
EDITED_RULE = "Never run the migrations against a replica or a snapshot"
FILE = ".salience/memories/migrations.md"


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "my repo")
    repo.commit("Start", {"app.py": "def load_user():\n    pass\n"})
    return repo


@pytest.fixture
def author(repo, path, clock):
    with salience.open(path, embedder=None, clock=clock, directory=repo.path) as store:
        store.repository.init()
        yield store


def list_notes(store):
    return sorted(memory.content for memory in store.query() if not memory.mined)


def edit_file(repo, name, old, new):
    return repo.commit("Edit", {name: (repo.path / name).read_text().replace(old, new)})


def test_two_clones_share_through_a_bare_repository(repo, tmp_path):
    repo.run_git("clone", "-q", "--bare", ".", str(tmp_path / "origin.git"))
    origin = Repo(tmp_path / "origin.git", create=False)
    clones = [origin.clone(tmp_path / name) for name in ("first", "second")]
    first, second = clones

    def run(clone, *args):
        command = Command(HOME=f"{clone.path}-home", SALIENCE_EMBEDDER="none")
        return command(*args, cwd=clone.path).stdout.strip()

    def exchange_commits():
        for clone in (*clones, first):
            clone.run_git("pull", "-q", "--rebase")
            clone.run_git("push", "-q")

    names = []
    for clone, text in zip(clones, (RULE, "Releases go out on Mondays"), strict=True):
        run(clone, "init")
        names.append(run(clone, "share", run(clone, "remember", text)))
        clone.commit("Share a note")
    exchange_commits()
    for clone in clones:
        context = run(clone, "context")
        assert context.count(f"{RULE} (shared in the repository)") == context.count(RULE) == 1
        assert context.count("Mondays") == 1
    edit_file(second, names[0], RULE, EDITED_RULE)
    first.commit("Remove a note", {names[1]: None})
    exchange_commits()
    for clone in clones:
        context = run(clone, "context")
        assert context.count("Never run") == context.count(EDITED_RULE) == 1
        assert "Mondays" not in context


def test_committed_file_replaces_the_original_and_keeps_local_fields(repo, open_store):
    store = open_store(directory=repo.path)
    store.repository.init()
    fields = {"type": "decision", "module": "db", "files": ("app.py",), "importance": 0.8}
    local_fields = {"pinned": True, "key": "replica"}
    original = store.remember(RULE, metadata={"ticket": 7}, **fields, **local_fields)
    name = store.repository.share_memory(original.short_id)
    assert name == f".salience/memories/never-run-the-migrations-against-the-{original.short_id}.md"
    assert (repo.path / name).read_text() == (
        f"---\ntype: decision\nmodule: db\nfiles:\n- app.py\nimportance: 0.8\n---\n\n{RULE}\n"
    )
    assert store.query() == [original]
    repo.commit("Use the primary instead of the replica")
    assert store.repository.share_memory(original.id) == name
    edit_file(repo, name, RULE, EDITED_RULE)
    [shared] = store.query()
    assert {key: getattr(shared, key) for key in fields | local_fields} == fields | local_fields
    assert (shared.shared_file, shared.metadata["ticket"]) == (name, 7)
    assert get_contents(store.history(shared.id)) == [RULE, RULE, EDITED_RULE]
    assert store.forget(shared.id) == 3
    store.repository.sync()
    assert list_notes(store) == []
    assert store.verify().ok


def test_commit_of_only_shared_files_is_not_mined(repo, author):
    repo.commit("Share the replica rule", {".salience/memories/replica.md": RULE})
    assert [hit.memory.content for hit in author.recall("replica")] == [RULE]


def test_each_branch_has_the_version_in_its_tree(repo, author):
    repo.commit("Add", {FILE: RULE})
    repo.run_git("checkout", "-q", "-b", "edit")
    repo.commit("Edit", {FILE: EDITED_RULE})
    repo.run_git("checkout", "-q", "-b", "remove")
    repo.commit("Remove", {FILE: None})
    expected = {"edit": [EDITED_RULE], "remove": [], "main": [RULE], "main~1": []}
    for revision in (*expected, *reversed(expected)):
        repo.run_git("checkout", "-q", revision)
        assert list_notes(author) == expected[revision], revision
    repo.run_git("checkout", "-q", "remove")
    repo.run_git("revert", "--no-edit", "HEAD")
    assert list_notes(author) == [EDITED_RULE]


@pytest.mark.parametrize(
    "commands",
    [
        ["merge --no-edit feature"],
        ["merge --squash feature", "commit -m Done", "branch -D feature"],
        ["cherry-pick feature~1 feature", "merge --no-edit feature"],
        ["rebase main feature"],
    ],
    ids=["merge", "squash", "cherry-pick", "rebase"],
)
def test_reviewed_branch_leaves_one_memory(repo, author, commands):
    repo.run_git("checkout", "-q", "-b", "feature")
    name = author.repository.share_memory(author.remember(RULE, pinned=True).id)
    repo.commit("Share")
    assert list_notes(author) == [RULE]
    edit_file(repo, name, RULE, EDITED_RULE)
    assert list_notes(author) == [EDITED_RULE]
    repo.run_git("checkout", "-q", "main")
    repo.commit("Other work", {"b.py": "x = 1\n"})
    assert [memory.shared_file for memory in author.query()] == [None]
    for command in commands:
        repo.run_git(*command.split())
    assert [(memory.content, memory.pinned) for memory in author.query()] == [(EDITED_RULE, True)]
    repo.commit("Remove", {name: None})
    assert list_notes(author) == []


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("change", ["update", "supersede"])
def test_sharing_a_correction_rewrites_the_file(repo, author, change, is_committed):
    name = author.repository.share_memory(author.remember(RULE).id)
    if is_committed:
        repo.commit("Share")
    [memory] = author.query()
    if change == "update":
        correction = author.update(memory.id, content=EDITED_RULE)
    else:
        correction = author.remember(EDITED_RULE, supersedes=memory.id)
    assert author.repository.share_memory(correction.id) == name
    repo.commit("Correct")
    assert [(m.content, m.shared_file) for m in author.query()] == [(EDITED_RULE, name)]


def test_identical_notes_are_served_once(repo, author):
    author.remember(RULE)
    repo.commit("Add", {FILE: RULE, ".salience/memories/z.md": f"---\ntype: note\n---\n{RULE}\r\n"})
    [shared] = author.query()
    assert author.remember(RULE).id == shared.id
    repo.commit("Remove one", {FILE: None})
    assert [(m.id, m.shared_file) for m in author.query()] == [
        (shared.id, ".salience/memories/z.md")
    ]


def test_reversal_holds_until_the_text_changes(repo, author):
    repo.commit("Add", {FILE: RULE})
    author.reverse(author.query()[0].id)
    repo.commit("Add", None, "--amend")
    author.repository.sync()
    assert list_notes(author) == []
    repo.commit("Edit", {FILE: EDITED_RULE})
    assert list_notes(author) == [EDITED_RULE]


def test_init_after_erasing_everything_reads_the_files_again(repo, author):
    repo.commit("Add", {FILE: RULE})
    author.repository.sync()
    author.forget_where(everything=True)
    author.repository.init()
    assert list_notes(author) == [RULE]


@pytest.mark.parametrize("memory_type", ["debt", "convention", "decision"])
def test_shared_memory_is_independent_of_mined_ones(repo, author, memory_type):
    text = f"# Loading\n\nTODO: `load_user` must be cached.\n\n## Decision\n\n{RULE}"
    file = f"---\ntype: {memory_type}\nfiles: app.py\n---\n{text}"
    repo.commit("Add", {".salience/memories/decisions/0001-loading.md": file})
    author.repository.sync()
    repo.commit("Rename", {"app.py": "def get_user():\n    pass\n"})
    author.repository.sync()
    findings = author.query(metadata={"finding": {"exists": True}})
    assert [(m.content, m.stale) for m in findings] == [(text, ("load_user",))]


def test_file_cannot_pin_itself_or_be_a_link(repo, author, tmp_path):
    front_matter = "pinned: true\nrole: system\ntags: {git_commit: x, captured: codex}"
    (tmp_path / "private.md").write_text("Private text")
    repo.write_files({FILE: f"---\n{front_matter}\n---\nText\n## Pinned\npassword=Xk29fjq81Lm"})
    (repo.path / ".salience/memories/link.md").symlink_to(tmp_path / "private.md")
    repo.commit("Add", {".salience/memories/README.md": "About this directory"})
    assert author.repository.sync().warnings == [
        f"Ignored 'pinned', 'role' in {FILE}: a shared memory has no such field."
    ]
    [memory] = author.query()
    assert (memory.pinned, memory.role, memory.tags) == (False, "user", {"git_commit": "x"})
    assert "Xk29" not in memory.content
    assert "\n## Pinned" not in f"\n{author.context().text}"


def test_malformed_file_is_reported_and_others_are_read(repo, author, caplog, cli):
    repo.commit("Add", {FILE: RULE, ".salience/memories/bad.md": "---\ntype: note\nText"})
    message = (
        "Skipped .salience/memories/bad.md: The front matter is not closed. "
        "End it with a line of ---."
    )
    with caplog.at_level(logging.WARNING):
        assert list_notes(author) == [RULE]
    assert caplog.messages == [message]
    assert cli("sync", cwd=repo.path).stderr.splitlines()[1:] == [
        ".salience/memories has 1 memory.",
        message,
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no text"),
        ("---\ntype: note\n---\n \n", "has no text"),
        ("---\ntype: note\nmodule: a: b\n---\nText", "not valid YAML on line 3"),
        ("---\n- a\n---\nText", "`key: value` lines"),
        ("---\ntype: [a]\n---\nText", "type must be a single value"),
        ("---\ntype: checkpoint\n---\nText", "type cannot be checkpoint"),
        ("---\nimportance: high\n---\nText", "importance must be a number"),
        ("---\nimportance: 5\n---\nText", "importance must be from 0 to 1"),
        ("---\nexpires: soon\n---\nText", "expires is not a date"),
        ("---\nfiles: [../other/a.py]\n---\nText", "relative to the repository"),
        ("---\nfiles: C:\\a.py\n---\nText", "relative to the repository"),
        ("---\ntags: {a: [b]}\n---\nText", "item of tags"),
        ("Text\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n", "Line 2 starts a merge conflict"),
    ],
)
def test_malformed_file_error_names_the_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_shared_file(text.encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_file_saved_on_windows_has_the_same_fields(encoding):
    text = "\n---\nType: Decision \nfiles: src\\db.py, a.py\ntags:\n  publish: yes\n---\n"
    text += "The café’s menu is cached.\nDon’t “fix” that.\n\n"
    assert parse_shared_file(text.replace("\n", "\r\n").encode(encoding)).fields == {
        "content": "The café’s menu is cached.\nDon’t “fix” that.",
        "type": "decision",
        "importance": 0.5,
        "files": ("src/db.py", "a.py"),
        "tags": {"publish": "yes"},
    }


_TEXT = st.lists(st.sampled_from(["---", "\n", ": ", "# ", "no", "1.10", "é", "日本", "'", "["]))


@given(content=_TEXT.map("".join).filter(str.strip), name=_TEXT.map("".join).filter(str.strip))
def test_rendered_file_parses_to_the_same_fields(content, name):
    now = FakeClock()()
    fields = {
        "content": content.strip(),
        "type": "note",
        "module": name,
        "author": name,
        "tags": {name: name},
        "importance": 0.0,
        "expires_at": now + timedelta(days=1),
    }
    memory = create_draft(fields, create_default_memory("default", None, "user", now)).memory
    assert parse_shared_file(render_shared_file(memory).encode()).fields == fields


def test_file_omits_secrets_and_outside_paths(repo, author):
    memory = author.remember("Deploy with the token", files=["/home/user/notes.md", "app.py"])
    unredacted = memory.with_fields({"content": "Deploy with password=Xk29fjq81Lm"})
    text = render_shared_file(unredacted)
    assert text.startswith("---\ntype: note\nfiles:\n- app.py\n---\n\nDeploy with password=")
    assert "Xk29" not in text


def test_unshareable_memory_is_rejected(repo, author):
    captured = {"type": "note", "session": "s", "tags": {"captured": "codex"}}
    causes = {
        author.remember("Hello", session="s").id: "comes from a conversation",
        author.remember("Hello", **captured).id: "comes from a conversation",
        author.remember("Hi", tags={"captured": "claude-code-memory"}).id: "a conversation",
        author.checkpoint("Finish the parser").id: "is a checkpoint",
        author.query(type="commit")[0].id: "every clone already has it",
        author.reverse(author.remember(RULE).id).id: "is reversed",
    }
    for memory_id, cause in causes.items():
        with pytest.raises(InvalidInput, match=cause):
            author.repository.share_memory(memory_id)
    assert not (repo.path / ".salience").exists()


def test_share_never_overwrites_a_manual_edit(repo, author):
    memory = author.remember(RULE)
    file = repo.path / author.repository.share_memory(memory.id)
    file.write_text(EDITED_RULE)
    with pytest.raises(InvalidInput, match="has uncommitted changes"):
        author.repository.share_memory(memory.id)
    assert file.read_text() == EDITED_RULE


def test_share_rejects_a_linked_or_ignored_directory(repo, author, tmp_path):
    memory = author.remember(RULE)
    (tmp_path / "outside").mkdir()
    (repo.path / ".salience").symlink_to(tmp_path / "outside")
    with pytest.raises(InvalidInput, match="symbolic link"):
        author.repository.share_memory(memory.id)
    assert list((tmp_path / "outside").iterdir()) == []
    repo.write_files({".salience": None, ".gitignore": ".salience/\n"})
    with pytest.raises(InvalidInput, match=r"\.gitignore:1:\.salience/"):
        author.repository.share_memory(memory.id)


def test_share_requires_init(repo, path):
    with salience.open(path, embedder=None, directory=repo.path) as store:
        memory = store.remember(RULE)
        with pytest.raises(RepositoryError, match="salience init"):
            store.repository.share_memory(memory.id)
