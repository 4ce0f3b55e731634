"""Quote the rules for a change from contribution guides and pull request templates.

These documents are mostly about etiquette and set-up, so a passage is quoted only if it states an
obligation about the change itself.
"""

import re
from collections.abc import Iterator
from posixpath import basename
from typing import NamedTuple

from salience.git.code.citations import find_citations
from salience.git.file_types import is_project_code, is_test
from salience.git.project.facts import ProjectDirectory, ProjectFact

_MAX_RULES = 6
_MAX_DOCUMENTS = 20
_MAX_DOCUMENT_CHARS = 40_000
_MIN_RULE_CHARS = 20
_MAX_RULE_CHARS = 240
_MIN_SCORE = 3

_GUIDE_PATH = r"(?i)(.*/)?(contributing|pull_request_template|ai_policy)(\.(md|rst|txt|adoc))?"
_LINE_LENGTH = r"\b\d+ (char|col)"
_PROJECT_DIRECTORIES = ("", ".github/", "doc/", "docs/")

# Maps a topic to (score, pattern). A passage has the first topic that matches, and only the best
# passage of a topic is quoted. The topics are shared with `policies`.
_TOPICS = {
    "ai": (2, r"(?-i:\b(AI|LLMs?)\b)"),
    "changelog": (2, r"change ?(log|set)|news (entry|fragment|file)|(changes|history)\.(md|rst)"),
    "sign-off": (2, r"sign(ed)?[- ]off|\bDCO\b"),
    "commit message": (
        2,
        r"conventional commit|commit (message|subject)|(PR|request) title"
        r"|(?-i:BREAKING CHANGE)|\bfooter",
    ),
    "generated": (2, r"(re|auto-?)generat|generated (file|code)|by hand"),
    "naming": (1, r"\b(prefix|suffix)ed with|snake.?case|(camel|pascal|kebab).?case"),
    "line length": (0, _LINE_LENGTH),
    "version note": (2, r"version(changed|added)|@since"),
    "coverage": (1, r"coverage"),
    "compatibility": (2, r"backwards?.compat|breaking change|public api|deprecat"),
    "dependencies": (2, r"(new|additional|external|third.party|runtime) dependenc"),
    "branch": (1, r"(against|target|base)\w* .{0,30}\bbranch"),
    "scope": (1, r"refactor|reformat|unrelated|cosmetic"),
    "style": (1, r"\blint|\bformat|\bstyle\b|\w*fmt\b|clippy|prettier|rubocop|pre-commit"),
    "assertions": (1, r"assertion|\bmock|snapshot|fixture"),
    "tests": (0, r"\btest|\bspecs?\b|\bverify\b"),
    "documentation": (0, r"\bdoc(s|ument\w*|string\w*)\b|javadoc"),
}
_PROHIBITION = re.compile(
    r"(?i)(^|[.,;:-] |\b(please|we|but|and|then|should|must|to) )(do not|don['’]t|never|avoid)\b"
    r"(?! (forget|worry|hesitate|need|have|want))"
    r"|\b((must|should|will) not|(won|shouldn)['’]t|not (be )?(accept|allow)\w*)\b|^no "
)
_OBLIGATION = re.compile(
    r"(?i)\b(must|(is|are|be) required|requires?\b|always(?! \w+s\b)|should|(?<!we )needs? to"
    r"|ha(ve|s) to|make sure|ensure|please|before (you )?(commit|submit|push|open|send))"
    r"|^(add|run|use|update|include|keep|follow|write|prefer|document)\b"
)
_EXACT_VALUE = re.compile(r"`[^`]+`|\b\w+\.(md|rst|txt|toml|json)\b|\d+ ?(%|char|col)")
_VAGUE_WORD = re.compile(r"(?i)\b(good|clear|meaningful|descriptive|proper|appropriate)\b")
_UNRELATED_SECTION = re.compile(
    r"(?i)issue|\bbugs?\b|report|conduct|question|security|releas(?!e (impact|note))|licen[sc]e"
    r"|translat|communit|maintainer|triag|support|sponsor|install|prerequisite|set(ting)? ?up"
    r"|website|preview|publish|troubleshoot|example|debug"
)
_UNRELATED_PASSAGE = re.compile(
    r"(?i)\b(fork|clone|install\w*|thank\w*|welcome|feel free|discord|slack|e-?mail|curl|wget|sudo"
    r"|git (checkout|push|add|pull)|describe|maintainers? will|new release|if you wish"
    r"|this (comment|template)|optional(ly)?|ideally|typos?)\b|://"
    # A statement that the author may tick, and a step that only starts a server.
    r"|^I (used|did not use|didn't use)\b|^run `[^`]*\b(docs|dev|serve|start)`"
    # A passage that refers to its neighbours cannot be quoted alone.
    r"|^(?-i:[a-z]+ )|\b(above|below|following(?! the)|here)\b"
    r"|^(this|that|these|it|they|otherwise|then|also|similarly|for example|if so|however|see)\b"
)
_LINK = re.compile(r"!?\[([^][]*)\](?:\([^()]*\)|\[[^][]*\])|`([^`<]+?) <[^`>]*>`_+")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])(?<!\.[ge]\.) (?=[A-Z])")
_CHECKBOX = re.compile(r"^\[[ xX]?\] +")


class _Passage(NamedTuple):
    path: str
    text: str
    topic: str
    score: int


def find_rules(root: ProjectDirectory) -> Iterator[ProjectFact]:
    """Yield the most specific rules in the guides at `root`, and in those of its packages."""
    file_names = set(map(basename, root.paths))
    paths = [
        path
        for path in root.find_paths(_GUIDE_PATH)
        if not _get_package(path) or (is_project_code(path) and not is_test(path))
    ]
    passages_by_package: dict[str, list[_Passage]] = {}
    for path, document in root.read_texts(paths[:_MAX_DOCUMENTS]).items():
        passages = passages_by_package.setdefault(_get_package(path), [])
        for headings, text in _iter_passages(document[:_MAX_DOCUMENT_CHARS]):
            passage = _score_passage(path, headings, text)
            if passage and not _cites_missing_file(passage.text, file_names):
                passages.append(passage)
    for package, passages in passages_by_package.items():
        best_by_topic: dict[str, _Passage] = {}
        for passage in sorted(passages, key=lambda passage: -passage.score):
            best_by_topic.setdefault(passage.topic, passage)
        for path, text, topic, _ in list(best_by_topic.values())[:_MAX_RULES]:
            quotation = f'{path} says: "{text.replace('"', "'")}"'
            yield ProjectFact("rule", f"policy:{package}{topic}", quotation, (path,), package)


def _get_package(path: str) -> str:
    directory = path.removesuffix(basename(path))
    return "" if directory in _PROJECT_DIRECTORIES else directory


def _iter_passages(document: str) -> Iterator[tuple[str, str]]:
    """Yield each short paragraph or list item in `document`, and each sentence of a long one.

    Each is preceded by the headings that it is under.
    """
    from markdown_it import MarkdownIt

    # Templates put their instructions in comments. reStructuredText has more heading underlines.
    document = re.sub(r"(?m)^[ \t]*<!--\s*|<!--|-->", "\n", document)
    document = re.sub(r"(?m)(?<=\w\n)[~^]{4,}$", "---", document)
    document = re.sub(r"(?m)^( *)#\. ", r"\g<1>1. ", document)
    tokens = MarkdownIt().parse(document)
    headings: dict[str, str] = {}
    for index, token in enumerate(tokens):
        if token.type != "inline":
            continue
        text = _LINK.sub(r"\1\2", token.content.replace("``", "`").replace("\\\n", ". "))
        text = " ".join(text.replace("**", "").split())
        opening = tokens[index - 1]
        if opening.type == "heading_open":
            headings = {tag: title for tag, title in headings.items() if "h1" < tag < opening.tag}
            headings[opening.tag] = text
        elif not any(map(_is_unrelated_section, headings.values())):
            for block in tokens[index + 2 : index + 3]:
                # A sentence that a code block completes cannot be quoted without it.
                if block.type in ("fence", "code_block") and re.search(r"(:|\b(run|with))$", text):
                    command = block.content.strip().removeprefix("$ ")
                    text += ":" if "\n" in command else f" `{command}`"
            is_short = len(text) <= _MAX_RULE_CHARS
            for passage in [text] if is_short else _SENTENCE_BOUNDARY.split(text):
                yield " ".join(headings.values()), passage


def _is_unrelated_section(heading: str) -> bool:
    return bool(_UNRELATED_SECTION.search(heading)) and not re.search(
        r"(?i)pull req|\bPRs?\b", heading
    )


def _score_passage(path: str, headings: str, text: str) -> _Passage | None:
    """Return the passage `text` with its topic and score, or None if it is not a specific rule."""
    is_checklist_item = bool(_CHECKBOX.match(text))
    text = _CHECKBOX.sub("", text)
    if (
        not _MIN_RULE_CHARS <= len(text) <= _MAX_RULE_CHARS
        or text.endswith((":", "?"))
        or _UNRELATED_PASSAGE.search(text)
    ):
        return None
    is_prohibition = bool(_PROHIBITION.search(text))
    if not (is_prohibition or is_checklist_item or _OBLIGATION.search(text)):
        return None
    # In a section on commits, a length limit applies to the message and not to the code.
    is_message_limit = re.search(r"(?i)\bcommit", headings) and re.search(_LINE_LENGTH, text)
    subject = "commit message" if is_message_limit else text
    for topic, (topic_score, pattern) in _TOPICS.items():
        if re.search(pattern, subject, re.IGNORECASE):
            score = 1 + topic_score + is_prohibition + 2 * bool(_EXACT_VALUE.search(text))
            score -= bool(_VAGUE_WORD.search(text))
            return _Passage(path, text, topic, score) if score >= _MIN_SCORE else None
    return None


def _cites_missing_file(text: str, file_names: set[str]) -> bool:
    """Return whether `text` names a file that is not among `file_names`, and so is outdated."""
    names = (
        basename(citation.name) for citation in find_citations(text) if citation.kind == "path"
    )
    return any("." in name.strip(".") and name not in file_names for name in names)
