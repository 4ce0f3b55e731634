"""Recording the turns and checkpoints of a running session."""

import pytest

from salience.transfer.capture.cleaning import clean_summary, clean_turn, shorten_code_blocks

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use pnpm.<system-reminder>Be brief.</system-reminder>", "Use pnpm."),
        ("<hook_context>Notes</hook_context>\n\nUse pnpm.", "Use pnpm."),
        ("<user_query>\nUse pnpm.\n</user_query>", "Use pnpm."),
        ("Implement the following plan:\n\n# Use pnpm", "# Use pnpm"),
        ("From Salience, notes.\n## Notes\n- [0a1b2c3d 2026-01-02] Use npm.\nWrong.", "Wrong."),
        ("<command-name>/fix</command-name>\n<command-args>login</command-args>", "/fix login"),
        ("<command-name>/clear</command-name>\n<command-message>clear</command-message>", ""),
        ("<local-command-stdout>Bye!</local-command-stdout>", ""),
        ("<task-notification>Done</task-notification>", ""),
        ("[Request interrupted by user for tool use]", ""),
        ("Why is <system-reminder> in the log?", "Why is <system-reminder> in the log?"),
    ],
)
def test_clean_turn_keeps_only_what_the_speaker_wrote(text, expected):
    assert clean_turn(text) == expected


def test_clean_summary_drops_instructions_to_the_model():
    text = (
        "This session is being continued from a previous conversation.\n\nSummary:\n"
        "Moved to pnpm.\nPlease continue the conversation from where we left off."
    )
    assert clean_summary(text) == "Moved to pnpm."


def test_long_code_block_is_cut_and_following_text_is_kept():
    text = "Log:\n```\n" + "line\n" * 30 + "```\nThe cause."
    expected = "Log:\n```\n" + "line\n" * 8 + "[22 more lines]\n```\nThe cause."
    assert shorten_code_blocks(text) == expected


def test_exchange_is_stored_once_with_branch_and_files(project_store, tmp_path):
    sessions = project_store.sessions
    [prompt] = sessions.record_exchange("s1", client="codex", prompt=f"Rotate {TOKEN} today.")
    files = [str(tmp_path / "app" / "src" / "auth.py"), str(tmp_path / "outside.txt")]
    [reply] = sessions.record_exchange("s1", client="codex", reply="Rotated.\nDone.", files=files)

    assert TOKEN not in prompt.content
    assert (reply.branch, reply.files, reply.captured) == ("main", ("src/auth.py",), True)
    assert sessions.get_reply(prompt) == reply
    assert sessions.record_exchange("s1", client="codex", reply="Rotated.\n\nDone.") == []
    assert project_store.context().memories == ()


def test_forgotten_turn_is_not_recorded_again(project_store):
    [turn] = project_store.sessions.record_exchange("s1", client="codex", prompt="Use pnpm.")
    project_store.forget(turn.id)
    assert project_store.sessions.record_exchange("s1", client="codex", prompt="Use pnpm.") == []


def test_session_end_supersedes_the_compaction_checkpoint(project_store):
    sessions = project_store.sessions
    sessions.record_summary("s1", "Half of the packages are moved.", client="codex")
    sessions.record_exchange(
        "s1", client="codex", prompt="Use pnpm.", reply="Moved.", files=["a.js"]
    )
    sessions.end_session("s1")

    [checkpoint] = project_store.query(type="checkpoint")
    assert checkpoint.content == "Goal: Use pnpm.\nState: Moved.\nFiles: a.js"


def test_session_end_keeps_a_manual_checkpoint(project_store):
    project_store.sessions.record_exchange("s1", client="codex", prompt="Use pnpm.", files=["a.js"])
    project_store.checkpoint("Move to pnpm")
    assert project_store.sessions.end_session("s1") is None
