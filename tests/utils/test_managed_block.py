"""Tests of the managed block in AGENTS.md and CLAUDE.md."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salience.errors import InvalidInput
from salience.utils.managed_block import (
    BEGIN_MARKER,
    END_MARKER,
    strip_block,
    upsert_block,
    write_block,
)


def test_write_block_creates_file_and_is_idempotent(tmp_path):
    assert write_block(tmp_path, "AGENTS.md", "one")
    assert not write_block(tmp_path, "AGENTS.md", "one")
    assert (tmp_path / "AGENTS.md").read_text() == f"{BEGIN_MARKER}\none\n{END_MARKER}\n"


@pytest.mark.parametrize("before", [b"\xef\xbb\xbf", b"\xef\xbb\xbf# Caf\xe9\r\n\r\n"])
@pytest.mark.parametrize("after", [b"", b"\r\nmixed\nendings, no final newline"])
def test_write_block_preserves_surrounding_bytes_and_mode(tmp_path, before, after):
    file = tmp_path / "AGENTS.md"
    file.write_bytes(before + f"{BEGIN_MARKER}\r\nold\r\n{END_MARKER}".encode() + after)
    file.chmod(0o640)
    write_block(tmp_path, "AGENTS.md", "new\nlines")
    assert (
        file.read_bytes()
        == before + f"{BEGIN_MARKER}\r\nnew\r\nlines\r\n{END_MARKER}".encode() + after
    )
    assert file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "text",
    [
        f"```md\n{BEGIN_MARKER}\nx\n{END_MARKER}\n```",
        f"````\n```\n{END_MARKER}\n```\n````",
        f"~~~\n{BEGIN_MARKER}\n~~~",
        f"- ```\n  {BEGIN_MARKER}\n  ```",
        f"It ends at `{END_MARKER}`.",
        f"    {END_MARKER}",
    ],
)
def test_markers_in_code_are_ignored(text):
    assert (
        upsert_block(upsert_block(text, "old"), "new")
        == f"{text}\n\n{BEGIN_MARKER}\nnew\n{END_MARKER}\n"
    )
    assert strip_block(text) == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{BEGIN_MARKER}\nmine\n".encode(), "begin on line 1"),
        (f"mine\n{END_MARKER}\n".encode(), "end on line 2"),
        (f"{END_MARKER}\nmine\n{BEGIN_MARKER}\n".encode(), "unbalanced"),
        (f"{BEGIN_MARKER}\n{END_MARKER}\n".encode() * 2, "duplicate"),
        (f"{BEGIN_MARKER}\n{END_MARKER} mine\n".encode(), "a malformed end on line 2"),
        (b"```\nopen", "code fence"),
        ("mine".encode("utf-16"), "UTF-16"),
    ],
)
def test_write_block_rejects_malformed_file_without_changing_it(tmp_path, data, message):
    (tmp_path / "AGENTS.md").write_bytes(data)
    with pytest.raises(InvalidInput, match=message):
        write_block(tmp_path, "AGENTS.md", "new")
    assert (tmp_path / "AGENTS.md").read_bytes() == data


BODY_FRAGMENTS = st.sampled_from(
    [BEGIN_MARKER, END_MARKER, "\n", "\r", "\r\n", "```", "~~~", "<!", "--", "\0", " ", "a"]
)


@settings(derandomize=True, deadline=None)
@given(st.lists(BODY_FRAGMENTS | st.text(max_size=3)).map("".join))
def test_body_cannot_affect_text_outside_block(body):
    text = f"above\n{BEGIN_MARKER}\nold\n{END_MARKER}\nbelow"
    written = upsert_block(text, body)
    assert strip_block(written) == "above\n\nbelow"
    assert upsert_block(written, "old") == text


def test_strip_block_removes_only_complete_blocks():
    block = f"{BEGIN_MARKER}\nours\n{END_MARKER}"
    assert (
        strip_block(f"a\n{block}\nb\n{block}\n{BEGIN_MARKER}\nc") == f"a\n\nb\n\n{BEGIN_MARKER}\nc"
    )


def test_write_block_preserves_symlink_inside_worktree(tmp_path):
    (tmp_path / "AGENTS.md").write_text("mine\n")
    (tmp_path / "CLAUDE.md").symlink_to("AGENTS.md")
    write_block(tmp_path, "CLAUDE.md", "new")
    assert (tmp_path / "CLAUDE.md").is_symlink()
    assert (tmp_path / "AGENTS.md").read_text() == f"mine\n\n{BEGIN_MARKER}\nnew\n{END_MARKER}\n"


@pytest.mark.parametrize("target", ["../outside.md", ".git/config", "CLAUDE.md", "."])
def test_write_block_rejects_unsafe_symlink(tmp_path, target):
    root = tmp_path / "repo"
    (root / ".git").mkdir(parents=True)
    (root / "CLAUDE.md").symlink_to(target)
    with pytest.raises(InvalidInput, match=r"outside the worktree|not a regular file"):
        write_block(root, "CLAUDE.md", "new")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_failed_write_leaves_file_unchanged(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "AGENTS.md").write_text("mine")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InvalidInput, match="No space left"):
        write_block(tmp_path, "AGENTS.md", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
