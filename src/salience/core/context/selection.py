"""Choosing which of the evidence for a task is served, and in what order of priority."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, filterfalse, repeat
from typing import TYPE_CHECKING

from salience.core.context.excerpts import Candidate
from salience.core.context.updates import is_one_word_prompt
from salience.models.memory import Memory
from salience.search.analyzer import extract_terms
from salience.search.calibration import RELEVANCE_FLOOR
from salience.search.echoes import remove_served_lines
from salience.search.query_parser import is_only_question

if TYPE_CHECKING:
    from salience.search.evidence import Evidence

MAX_UNSOLICITED_COUNT = 3
_MAX_COMMIT_COUNT = 2

# The least usefulness at which a memory is served.
_LIKELY_USEFUL = 0.15
_STRONG_MATCH = 0.55  # a further note, or history that nobody asked about
_POSSIBLY_USEFUL = 0.03
_ANSWER_RELEVANCE = 0.4  # history that a prompt asks about; recall ranks those answers well

_CAPTURED_ANSWER_USEFULNESS = 0.3
_BESIDE_NOTE_USEFULNESS = 0.7
_MAX_CAPTURED_RANK = 3
# The agents' turns and the other hits are ranked apart. The weaker list gets one rank in this many.
_WEAKER_RANK_FACTOR = 4
# In tokens, by rank. A shorter excerpt of a captured plan or report has little more than its title.
_CAPTURED_TOKEN_LIMITS = (210, 160, 130, 110, 100, 90)
_MAX_SHARED_TERMS = 0.7  # the fraction of a short reply that may repeat a better one
_COMMIT_TOKEN_LIMIT = 80  # beside captured turns, which say more about the same change

_IMPORTANCE_EXPONENT = 4  # the odds are divided by 3 at importance 0.25, and by 16 at 0
_MIN_REQUESTED_COUNT = 3
# An adjacent turn ranks as a hit whose rank is this many times that of the hit beside it.
_ADJACENT_RANK_FACTORS = (4.5, 7.5)
_MAX_DEPENDENT_CHARS = 300  # a longer turn can be understood alone


def select_unsolicited(
    evidence: Sequence[Evidence], annotate_memories: Callable[[list[Memory]], list[Memory]]
) -> list[Candidate]:
    """Return the few items of `evidence` that are likely to help: notes first, then history.

    `annotate_memories` reveals stale history, which is served only to a question about history.
    """
    notes = list(filter(_is_likely_note, evidence))
    notes.sort(key=_get_weighted_usefulness, reverse=True)
    history = list(filter(_is_likely_history, evidence))
    commits = list(filter(_is_from_git, history))[:_MAX_COMMIT_COUNT]
    is_answer = bool(history) and history[0].intent == "history"
    if commits and not is_answer:
        [memory] = annotate_memories([commits[0].hit.memory])
        commits = [] if memory.stale else commits[:1]
    history = [item for item in history if item in commits or not _is_from_git(item)]
    # The best note needs the least evidence, unless history already answers the prompt.
    notes = [
        item
        for rank, item in enumerate(notes, is_answer)
        if rank == 0 or _get_weighted_usefulness(item) >= _STRONG_MATCH
    ]
    # A note that someone chose to write is likelier to answer than a turn on the same subject.
    if turns := _list_captured_answers(
        evidence, _BESIDE_NOTE_USEFULNESS if notes else _CAPTURED_ANSWER_USEFULNESS
    ):
        history = _interleave(turns, history, 2)
    selected = [*notes[: MAX_UNSOLICITED_COUNT - is_answer], *history]
    return _create_candidates(selected[:MAX_UNSOLICITED_COUNT])


def select_requested(evidence: Sequence[Evidence], *, relevant_only: bool) -> list[Candidate]:
    """Return the items of `evidence` for a caller who asked, with the turns that explain them.

    Unless `relevant_only`, every turn and the top notes are included however weakly they match.
    """
    selected = [
        item
        for rank, item in enumerate(filterfalse(_is_unanswered_question, evidence))
        if _is_relevant(item) or (not relevant_only and _is_fallback(item, rank))
    ]
    turns = _list_informative_turns(selected)
    others = list(filterfalse(_is_agent_turn, selected))
    rankings = (
        (turns, others)
        if _list_captured_answers(evidence, _CAPTURED_ANSWER_USEFULNESS)
        else (others, turns)
    )
    selected = _interleave(*rankings, _WEAKER_RANK_FACTOR)
    # Recall may rank commits above the note that answers, so a likely note goes first.
    selected.sort(key=lambda item: not _is_likely_note(item))
    ranked = [
        entry for rank, item in enumerate(selected, 1) for entry in _rank_exchange(item, rank)
    ]
    ranked.sort(key=lambda entry: entry[0])
    candidates = {candidate.memory.id: candidate for candidate in _create_candidates(selected)}
    # A turn that is both a hit and adjacent to one takes the better rank, with the hit's passage.
    return list({c.memory.id: candidates.get(c.memory.id, c) for _, c in ranked}.values())


def _is_likely_note(item: Evidence) -> bool:
    is_note = item.hit.memory.is_written_note
    return is_note and _get_weighted_usefulness(item) >= _LIKELY_USEFUL


def _is_likely_history(item: Evidence) -> bool:
    """Return whether `item` is a commit or a turn that is asked about or that matches strongly."""
    memory = item.hit.memory
    if memory.is_written_note or _is_agent_turn(item) or _is_unanswered_prompt(item):
        return False
    is_asked_about = item.intent == "history" or (item.intent == "question" and memory.is_turn)
    relevance = _weigh_by_importance(item, item.hit.breakdown.similarity)
    if is_asked_about and relevance >= _ANSWER_RELEVANCE:
        return True
    return _get_weighted_usefulness(item) >= _STRONG_MATCH


def _list_captured_answers(evidence: Sequence[Evidence], min_usefulness: float) -> list[Evidence]:
    """Return the top captured turns, if one has `min_usefulness`. A task needs a strong match."""
    turns = _list_informative_turns(evidence)
    is_answered = any(
        _get_weighted_usefulness(item)
        >= max(min_usefulness, _STRONG_MATCH if item.intent == "task" else 0)
        for item in turns[:_MAX_CAPTURED_RANK]
    )
    turns = list(filterfalse(_is_unanswered_prompt, turns))
    return turns[:_MAX_CAPTURED_RANK] if is_answered else []


def _list_informative_turns(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Return the agents' turns in `evidence`, except one-word prompts and routine replies.

    An agent reports a commit or a test run in nearly the same words each time. A user's turn that
    resembles another may be its correction.
    """
    turns = []
    reply_terms: list[set[str]] = []
    for item in filter(_is_agent_turn, evidence):
        memory = item.hit.memory
        if memory.role == "assistant" and len(memory.content) <= _MAX_DEPENDENT_CHARS:
            terms = set(filter(str.isalpha, extract_terms(memory.content)))
            if any(len(terms & x) > _MAX_SHARED_TERMS * len(terms) for x in reply_terms):
                continue
            reply_terms.append(terms)
        if not is_one_word_prompt(memory):
            turns.append(item)
    return turns


def _interleave(
    stronger: Sequence[Evidence], weaker: Sequence[Evidence], rank_factor: float
) -> list[Evidence]:
    """Merge two rankings. An item of `weaker` follows the one of `rank_factor` times its rank."""
    ranked = [*enumerate(stronger, 1), *((r * rank_factor, x) for r, x in enumerate(weaker, 1))]
    return [item for _, item in sorted(ranked, key=lambda entry: entry[0])]


def _is_agent_turn(item: Evidence) -> bool:
    return item.hit.memory.is_agent_turn


def _is_unanswered_prompt(item: Evidence) -> bool:
    memory = item.hit.memory
    return memory.captured and memory.role == "user" and not item.next_turns


def _is_unanswered_question(item: Evidence) -> bool:
    memory = item.hit.memory
    return memory.is_turn and not item.next_turns and is_only_question(memory.content)


def _is_relevant(item: Evidence) -> bool:
    if item.usefulness >= _LIKELY_USEFUL:
        return True
    is_asked_about = item.intent != "task" or not _is_from_git(item)
    return is_asked_about and item.hit.breakdown.similarity >= RELEVANCE_FLOOR


def _is_fallback(item: Evidence, rank: int) -> bool:
    is_best_available = item.hit.memory.is_turn or rank < _MIN_REQUESTED_COUNT
    return item.usefulness >= _POSSIBLY_USEFUL or (is_best_available and not _is_from_git(item))


def _is_from_git(item: Evidence) -> bool:
    return item.hit.memory.mined or item.hit.memory.type == "commit"


def _get_weighted_usefulness(item: Evidence) -> float:
    return _weigh_by_importance(item, item.usefulness)


def _weigh_by_importance(item: Evidence, probability: float) -> float:
    """Return `probability`, with its odds scaled by the importance of the memory of `item`."""
    factor = (0.5 + item.hit.memory.importance) ** _IMPORTANCE_EXPONENT
    return factor * probability / (factor * probability + 1 - probability)


def _rank_exchange(item: Evidence, rank: int) -> Iterator[tuple[float, Candidate]]:
    """Yield `item` at `rank`, then its adjacent turns, each with a later rank."""
    yield rank, Candidate(item.hit.memory)
    if len(item.hit.memory.content) > _MAX_DEPENDENT_CHARS:
        return
    for turns in item.previous_turns, item.next_turns:
        for factor, turn in zip(_ADJACENT_RANK_FACTORS, turns, strict=False):
            if not is_one_word_prompt(turn):
                yield rank * factor, Candidate(turn, remove_served_lines(turn.content))


def _create_candidates(evidence: Sequence[Evidence]) -> list[Candidate]:
    """Return a candidate for each item of `evidence`. Captured turns get ever fewer tokens."""
    turn_limits = chain(_CAPTURED_TOKEN_LIMITS, repeat(_CAPTURED_TOKEN_LIMITS[-1]))
    commit_limit = None
    candidates = []
    for item in evidence:
        memory = item.hit.memory
        token_limit = commit_limit
        if memory.captured:
            token_limit = next(turn_limits)
            commit_limit = _COMMIT_TOKEN_LIMIT
        text = remove_served_lines(memory.content)
        candidates.append(Candidate(memory, text, item.hit.passage, item.term_weights, token_limit))
    return candidates
