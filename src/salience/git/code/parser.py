"""Parse source code with tree-sitter, or tokenize it with Pygments if it has no grammar."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from salience.git.file_types import decode_text, get_grammar
from salience.git.languages import LANGUAGES, Grammar
from salience.utils.lazy_regex import compile_lazy

if TYPE_CHECKING:
    from pygments.lexer import Lexer
    from tree_sitter import Language, Node, Query

_MAX_LEXER_CHARS = 1024 * 1024  # Pygments takes seconds for each megabyte.
_INTERPRETERS = "|".join(name for language in LANGUAGES for name in language.interpreters)
_SHEBANG = compile_lazy(rf"#!.*\b({_INTERPRETERS})[\d.]*\b")
_LEXER_EXTENSIONS = {
    name: extension
    for language in LANGUAGES
    for name, extension in language.lexer_extensions.items()
}


def parse_source(grammar: Grammar, data: bytes) -> Node:
    """Parse `data` with `grammar` and return the root. A syntax error affects only nearby nodes."""
    from tree_sitter import Parser

    return Parser(_load_grammar(grammar)).parse(data).root_node


def run_query(grammar: Grammar, query: str, root: Node) -> dict[str, list[Node]]:
    """Return the nodes under `root` that `query` for `grammar` captures, by capture name."""
    from tree_sitter import QueryCursor

    return QueryCursor(_compile_query(grammar, query)).captures(root)


def iter_tokens(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Yield the Pygments (token type, text) pairs of `text`; none if `path` has no lexer.

    A token type is a string such as "Token.Name.Class".
    """
    if len(text) <= _MAX_LEXER_CHARS and (lexer := _find_lexer(path, text)):
        for token_type, value in lexer.get_tokens(text):
            yield str(token_type), value


def iter_comments(path: str, data: bytes, last_line: int) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each comment in `data`, the content of `path`, in order.

    Comments that start after `last_line` may be omitted.
    """
    grammar = get_grammar(path)
    if grammar:
        captures = run_query(grammar, grammar.comment_query, parse_source(grammar, data))
        for node in sorted(captures.get("comment", []), key=lambda node: node.start_byte):
            yield node.start_point[0] + 1, decode_text(node.text or b"")
        return

    # Some lexers split one comment into many tokens, so adjacent tokens on a line are rejoined.
    line = 1
    start_line = 1
    parts: list[str] = []
    for token_type, value in iter_tokens(path, decode_text(data)):
        is_comment = token_type.startswith("Token.Comment") and "Preproc" not in token_type
        if parts and (
            not is_comment or ("Multiline" not in token_type and parts[-1].endswith("\n"))
        ):
            yield start_line, "".join(parts)
            parts = []
        if not parts:
            start_line = line
            if line > last_line:
                return
        if is_comment:
            parts.append(value)
        line += value.count("\n")
    if parts:
        yield start_line, "".join(parts)


@cache
def _load_grammar(grammar: Grammar) -> Language:
    from tree_sitter import Language

    return Language(getattr(import_module(grammar.module), grammar.function)())


@cache
def _compile_query(grammar: Grammar, query: str) -> Query:
    from tree_sitter import Query

    return Query(_load_grammar(grammar), query)


def _find_lexer(path: str, text: str) -> Lexer | None:
    # Pygments' own look-up compiles a thousand globs and scans for plug-ins, which takes longer
    # than all the rest of syncing one commit.
    from pygments.lexers import find_lexer_class, get_all_lexers

    file_name = path.rpartition("/")[2]
    shebang = _SHEBANG.match(text)
    extension = shebang[1] if shebang else file_name.rpartition(".")[2]
    globs = {file_name, f"*.{_LEXER_EXTENSIONS.get(extension, extension)}"}
    names = [entry[0] for entry in get_all_lexers(plugins=False) if not globs.isdisjoint(entry[2])]
    lexer_classes = [cls for cls in map(find_lexer_class, names) if cls]
    if not lexer_classes:
        return None
    lexer_class = max(lexer_classes, key=lambda cls: cls.priority + cls.analyse_text(text[:4000]))
    return lexer_class(stripnl=False)
