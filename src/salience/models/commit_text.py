"""The parts of a mined commit's content."""

import re
from typing import NamedTuple

# Prefixes, because compiling a pattern would slow down the session-start hook.
_FACT_PREFIXES = (
    "Adds ", "Removes ", "Raises ", "Lowers ", "Sets ", "Creates ", "Deletes ", "Marks ", "Moves ",
    "Imports ", "Upgrades ",
)  # fmt: skip
# From the first of these lines on, the content is search terms that were extracted from the diff.
_SEARCH_TERM_PREFIXES = "Messages: ", "Files: ", "Tests: ", "Settings: "
_REASON_CUE = (
    r"(?i)\b(because|since|so that|thus|in order to|instead|in favou?r|no longer|otherwise|now"
    r"|deprecated|unmaintained|avoids?|prevents?|reduces?|allows?|caus(es?|ed|ing)|due to)\b"
)
# A squashed commit's subject, a changelog's label, a personal remark, or a sentence that
# continues another.
_NON_REASON = r"(^|; )([a-z]+(\(\S+\))?|[A-Z]+ #\d+): |\bI\b|^(They|These|Those)\b"
_MIN_REASON_WORDS = 5
_MAX_REASON_CHARS = 200


class CommitText(NamedTuple):
    """A mined commit's content, without its search terms.

    Attributes:
        summary: The first line: the subject, then " — " and the facts that it does not mention.
        facts: Every fact from the diff, as in "Removes flake8 (linter); adds ruff (linter).".
        explanation: The message's body and the commit's changelog entry, one on each line.
    """

    summary: str
    facts: str
    explanation: str

    @property
    def title(self) -> str:
        """The commit's subject."""
        return self.summary.partition(" — ")[0]

    @property
    def reason(self) -> str:
        """The first whole sentence of `explanation` that gives a cause or a consequence, if any."""
        if "." not in self.explanation:
            return ""
        title_words = set(re.findall(r"\w+", self.title.lower()))
        sentences = [
            sentence
            for sentence in re.split(r"(?<=[.!?])(?<!\.[ge]\.) +(?=[A-Z])|\n", self.explanation)
            if len(sentence) <= _MAX_REASON_CHARS
            and not re.search(_NON_REASON, sentence)
            and sentence.endswith(".")
            and re.search(_REASON_CUE, sentence)
            and len(set(re.findall(r"\w+", sentence.lower())) - title_words) >= _MIN_REASON_WORDS
        ]
        return sentences[0].lstrip("> ") if sentences else ""


def parse_commit_text(content: str) -> CommitText:
    """Split `content`, which `git.history.summary` built, into its parts."""
    summary, *lines = content.split("\n")
    # A subject that the summary truncates is repeated in full.
    if lines and "…" in summary and lines[0].startswith(summary.partition("…")[0]):
        del lines[0]
    has_facts = lines and lines[0].startswith(_FACT_PREFIXES) and lines[0].endswith((".", "…"))
    facts = lines.pop(0) if has_facts else ""
    explanation = []
    for line in lines[:2]:
        if line.startswith(_SEARCH_TERM_PREFIXES):
            break
        explanation.append(line)
    return CommitText(summary, facts, "\n".join(explanation))
