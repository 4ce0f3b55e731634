"""Extract the statements about the code that a mined decision makes.

They are derived from the memory's text alone, so that a stored result needs no text of its own.
"""

import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple
from zlib import crc32

from salience.git.code.citations import find_citations
from salience.models.commit_text import CommitText, parse_commit_text

ClaimKind = Literal[
    "dependency",
    "removed dependency",
    "version",
    "minimum version",
    "path",
    "removed path",
    "symbol",
    "deprecated symbol",
    "import",
    "deprecation",
    "files",
]

_FACT_CLAUSE = r"(?i)(?:^|; )(adds|removes|creates|deletes|imports) ([^;]+)"
_FACT_ITEM = (
    r"(?:the package |the GitHub Actions workflow )?(?P<name>[\w@./-]*\w)(?: \(.*\))?"
    r"(?: in (?:\d+ (?:packages|files)|(?P<directory>\S*\w)))?(?: and \d+ more)?\.?"
)
_KINDS_BY_VERB: dict[str, ClaimKind] = {
    "adds": "dependency",
    "removes": "removed dependency",
    "creates": "path",
    "deletes": "removed path",
    "imports": "import",
}
_VERSION = r"(\d{1,9}(?:\.\d{1,9})*)"
_MINIMUM_VERSION = (
    rf"the (?:minimum supported )?([\w.+ ]+?)(?: version)? to {_VERSION}(?: \(from [\d.]+\))?"
    r"(?: in (\S*\w))?"
)
_NAMED_VERSION = rf"(?i)([a-z@][\w@/.-]*?)`?(?:@| +(?:to )?(?:version )?)[v^~]?{_VERSION}\b"
# The names after these words are what the commit removed, so their absence confirms it.
_REMOVAL_PHRASE = (
    r"(?i)\b(remov|delet|drop|replac|renam|instead of|rather than|no longer|away from|from\b|avoid"
    r"|stop|don'?t|without|get rid).*?(?=\b(with|to|by|in favou?r of|use|add|deprecate)\b|;|$)"
)
_DEPRECATION_PHRASE = r"(?i)\bdeprecat(e|es|ing|ion)\b|^(\w+: )?deprecated |\bas deprecated"


class Claim(NamedTuple):
    """A statement that may stop being true. `directory` is empty if it applies to the root."""

    kind: ClaimKind
    name: str = ""
    version: str = ""
    directory: str = ""

    @property
    def label(self) -> str:
        """What is "no longer in the code" if the statement is false."""
        match self.kind:
            case "removed dependency" | "removed path":
                return f"the removal of {self.name}"
            case "minimum version":
                return f"the minimum {self.name} version {self.version}"
            case "deprecation":
                return "the deprecation"
            case "files":
                return "the changed files"
        return f"{self.name} {self.version}".rstrip()

    @property
    def checksum(self) -> int:
        """Identifies the statement in a stored result."""
        return crc32(self.label.encode())


def find_claims(content: str) -> list[Claim]:
    """Return the claims of the mined decision whose text is `content`."""
    text = parse_commit_text(content)
    claims = [*_find_fact_claims(text), *_find_title_claims(text.title), Claim("files")]
    return list(dict.fromkeys(claims))


def get_claim_labels(content: str, checksums: Collection[int]) -> tuple[str, ...]:
    """Return the labels of the claims of `content` that have one of `checksums`."""
    labels = (claim.label for claim in find_claims(content) if claim.checksum in checksums)
    return tuple(dict.fromkeys(labels))


def _find_fact_claims(text: CommitText) -> Iterator[Claim]:
    """Yield the facts from the diff that the summary mentions. The others are incidental."""
    for platform, version, directory in re.findall(_MINIMUM_VERSION, text.facts):
        yield Claim("minimum version", platform, version, directory)
    for verb, items in re.findall(_FACT_CLAUSE, text.facts):
        for item in items.split(", "):
            match = re.fullmatch(_FACT_ITEM, item)
            if match and match["name"].lower() in text.summary.lower():
                kind = _KINDS_BY_VERB[verb.lower()]
                yield Claim(kind, match["name"], directory=match["directory"] or "")


def _find_title_claims(title: str) -> Iterator[Claim]:
    remainder = re.sub(_REMOVAL_PHRASE, " ", title)
    for name, version in re.findall(_NAMED_VERSION, remainder):
        yield Claim("version", name.lower(), version)
    is_deprecation = re.search(_DEPRECATION_PHRASE, remainder)
    for kind, name in find_citations(remainder):
        yield Claim("deprecated symbol" if is_deprecation and kind == "symbol" else kind, name)
    if is_deprecation:
        yield Claim("deprecation")
