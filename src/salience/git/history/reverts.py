"""Find the commits that a commit reverts."""

import re
from datetime import timedelta

from salience.git.command import Git
from salience.git.history.commits import Commit, list_commits
from salience.git.history.message_parser import normalize_subject
from salience.utils.lazy_regex import compile_lazy

_REVERT_SUBJECT = compile_lazy(r"(?i)^([\w()!/ -]+: *)?(revert(s|ed|ing)?|reapply|back ?out)\b")
_QUOTED_TITLE = compile_lazy(r'(?i)^(?:[\w()!-]+: )?revert[:,]? "(.+)"|^revert: (.+)$')
_PULL_REQUEST_NUMBER = compile_lazy(r"(?i)^(?:[\w()!-]+: )?revert:? (?:pr )?(#\d+)$")
_REVERTED_HASHES = compile_lazy(
    r"(?i)\bthis reverts (?:commits? )?((?:[0-9a-f]{7,64}\b(?:,|\s|and)*)+)"
    r"(?:reversing\s+changes made to ([0-9a-f]{7,64}))?"
)
_PARTIAL_REVERT = compile_lazy(
    r"(?i)\bpart(ial(ly)?|ly) revert|\brevert\w* (a )?(parts?|some|most) of"
)
_SEARCH_WINDOW = timedelta(days=365)


def is_revert(commit: Commit) -> bool:
    """Return whether the subject of `commit` describes a revert."""
    return _REVERT_SUBJECT.match(commit.subject) is not None


def find_reverted_commits(git: Git, commit: Commit) -> tuple[str, ...]:
    """Return the ancestors that `commit` fully reverts, including a reverted merge's commits."""
    # In a squash commit's list of messages, a later entry may undo an earlier revert.
    is_squash = commit.body.startswith("* ") and not is_revert(commit)
    if (
        is_squash
        or not commit.parents
        or _PARTIAL_REVERT.search(f"{commit.subject}\n{commit.body}")
    ):
        return ()
    reverted_hashes: list[str] = []
    for hash_list, mainline in _REVERTED_HASHES.findall(commit.body):
        for revision in re.findall(r"[0-9a-f]{7,64}", hash_list):
            target = git.resolve_commit(revision)
            if target and not git.run("rev-list", "-1", target, f"^{commit.hash}", "--"):
                base = git.resolve_commit(mainline) if mainline else None
                reverted_hashes += list_commits(git, target, f"^{base}") if base else [target]
    return tuple(dict.fromkeys(reverted_hashes)) or _find_reverted_by_title(git, commit)


def _find_reverted_by_title(git: Git, commit: Commit) -> tuple[str, ...]:
    """Match by title, since a rebase invalidates the quoted hash and a squash merge drops it."""
    revert_subject = normalize_subject(commit.subject)
    if match := _QUOTED_TITLE.match(revert_subject):
        title = normalize_subject(match[1] or match[2])
    elif match := _PULL_REQUEST_NUMBER.match(revert_subject):
        title = f"({match[1]})"
    else:
        return ()
    since = max(0, int((commit.date - _SEARCH_WINDOW).timestamp()))
    options = ("--no-merges", f"--max-age={since}", "--fixed-strings", f"--grep={title}")
    lines = git.run("rev-list", *options, "--format=%H %s", commit.parents[0], "--").split("\n")
    candidates = (line.partition(" ") for line in lines[1::2])
    hashes = [
        commit_hash
        for commit_hash, _, subject in candidates
        if title in (normalize_subject(subject), *subject.split()[-1:])
    ]
    return tuple(hashes) if len(hashes) == 1 else ()
