"""Reducing a turn to what its speaker wrote. Hooks and transcript readers must agree on this."""

import re

from salience.utils.lazy_regex import compile_lazy

MAX_CODE_BLOCK_LINES = 8

# A client adds these elements to a turn, or sends them as a turn of its own.
_CLIENT_TAGS = (
    r"system[-_](?:reminder|notification)|local-command-\w+|command-message|bash-\w+|ide_\w+"
    r"|task-notification|teammate-message|user-prompt-submit-hook|hook_(?:context|prompt)"
    r"|(?:environment|session|codex_internal|goal)_context|user_(?:instructions|shell_command|info)"
    r"|turn_aborted|subagent_notification|skill(?:-context)?|current_datetime|oai-mem-citation"
    r"|attached_files|additional_data|state_snapshot"
)
# An element starts a line or follows another. Within a sentence, the speaker is quoting the tag.
_CLIENT_ELEMENT = compile_lazy(
    rf"(?ms)(?:^[ \t]*+|(?<=>))<({_CLIENT_TAGS})(?: [^<>\n]*+)?>.*?(?:</\1>|\Z)"
)
_TRAILING_REMINDER = compile_lazy(
    r"(?s)<system-reminder>(?:(?!<system-reminder>).)*</system-reminder>\s*\Z"
)
_SLASH_COMMAND = compile_lazy(
    r"(?s)\s*<command-name>(.*?)</command-name>\s*(?:<command-args>(.*?)</command-args>)?\s*"
)
# Cursor wraps the prompt, and the Codex extension puts the editor's state before it.
_WRAPPED_PROMPT = compile_lazy(
    r"(?s)(?:<.*?)?<user_query>(.*)</user_query>"
    r"|# Context from my IDE.*?## My request for Codex:(.*)"
)
_BOILERPLATE = compile_lazy(
    r"(?ms)\AImplement the following plan:"
    r"|^If you need specific details from before exiting plan mode.*"
    r"|^--- Content from referenced files ---.*"
    r"|\[Image(?: #\d+|: source: [^\]\n]*)\]"
)
_MACHINE_TURN = compile_lazy(
    r"\[Request interrupted by user|Caveat: The messages below were generated|Stop hook feedback:"
    r"|This session is being continued from|# AGENTS\.md instructions|Base directory for this skill"
    r"|API Error: |No response requested\.\Z|Continue from where you left off\.\Z|/[\w:-]+\Z"
)
# The preamble of a hook's response, and a served memory with the heading above it.
_OWN_OUTPUT = compile_lazy(
    r"(?m)^From Salience, .*\n?"
    r"|(?:^(?:## .*\n)?- \[[0-9a-z]{8} \d{4}-\d\d-\d\d\] .*\n?)+(?:\(\d+ more left out.*\n?)?"
)
_CODE_BLOCK = compile_lazy(r"(?ms)^([ \t]*+(`{3,}+)[^\n`]*+\n)(.*?)^([ \t]*+\2)[ \t]*$")
_SUMMARY_FRAME = compile_lazy(
    r"(?ms)<analysis>.*?</analysis>|</?summary>"
    r"|\AThis session is being continued from(?:.*?^Summary:|[^\n]*)"
    r"|^(?:If you need specific details from before compaction"
    r"|(?:Please c|C)ontinue the conversation).*"
)


def clean_turn(text: str) -> str:
    """Return `text` without client boilerplate or Salience's own output. It may be empty."""
    text = _CLIENT_ELEMENT.sub("", text.replace("\r\n", "\n"))
    text = _TRAILING_REMINDER.sub("", text).strip()
    if match := _SLASH_COMMAND.fullmatch(text):
        text = f"{match[1]} {match[2] or ''}".strip()  # as the prompt hook receives it
    elif match := _WRAPPED_PROMPT.match(text):
        text = match[1] or match[2] or ""
    text = _OWN_OUTPUT.sub("", _BOILERPLATE.sub("", text)).strip()
    return "" if _MACHINE_TURN.match(text) else text


def clean_summary(text: str) -> str:
    """Return the compaction summary `text` without the client's instructions to the model."""
    return clean_turn(_SUMMARY_FRAME.sub("", text.strip()))


def shorten_code_blocks(text: str) -> str:
    """Return `text` with each fenced block cut to `MAX_CODE_BLOCK_LINES` lines.

    A long block is a log, or code that the repository has in a later version.
    """
    return _CODE_BLOCK.sub(_shorten_code_block, text)


def _shorten_code_block(match: re.Match[str]) -> str:
    opening, _, body, closing = match.groups()
    lines = body.splitlines(keepends=True)
    omitted_count = len(lines) - MAX_CODE_BLOCK_LINES
    if omitted_count < 2:
        return match[0]
    head = "".join(lines[:MAX_CODE_BLOCK_LINES])
    return f"{opening}{head}[{omitted_count} more lines]\n{closing}"
