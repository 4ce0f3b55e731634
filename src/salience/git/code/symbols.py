"""Find the symbols that a source file defines or uses."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from salience.git.code.parser import iter_tokens, parse_source
from salience.git.file_types import decode_text, get_grammar

if TYPE_CHECKING:
    from tree_sitter import Node

# All grammars use these suffixes for the node types whose `name` field defines a symbol.
_DEFINITION_TYPE = re.compile(
    r".*_(definition|declaration|item|spec|signature|variant|elem|alias)$"
)
_LOCAL_BINDING_TYPES = ("parameter_declaration", "import_spec")
_FUNCTION_TYPES = ("function_expression", "arrow_function", "class", "generator_function")
_IMPORT_CALL = re.compile(rb"(await )?(require|import)\(")


@dataclass(frozen=True)
class SymbolMatches:
    """The requested names that a file defines, and those that occur anywhere in its code."""

    defined: frozenset[str]
    used: frozenset[str]


def find_symbols(path: str, data: bytes, names: Collection[str]) -> SymbolMatches:
    """Find `names` in `data`, the content of `path`. Words in comments or prose do not count."""
    occurrences = [
        (name, match.span())
        for name in names
        if name.encode() in data
        for match in re.finditer(re.escape(name.encode()) + rb"\b", data)
    ]
    defined = set()
    used = set()
    if occurrences and (grammar := get_grammar(path)):
        root = parse_source(grammar, data)
        for name, span in occurrences:
            node = root.named_descendant_for_byte_range(*span)
            if node and node.byte_range == span:
                used.add(name)
                if name not in defined and _is_definition(node):
                    defined.add(name)
    elif occurrences:
        for token_type, text in iter_tokens(path, decode_text(data)):
            if not token_type.startswith("Token.Comment") or "Preproc" in token_type:
                words = set(re.findall(r"\w+", text)).intersection(names)
                used |= words
                if token_type in ("Token.Name.Function", "Token.Name.Class"):
                    defined |= words
    return SymbolMatches(frozenset(defined), frozenset(used))


def _is_definition(node: Node) -> bool:
    parent = node.parent
    if parent is None:
        return False
    if parent.type == "member_expression" and parent.child_by_field_name("property") == node:
        return _is_definition(parent)  # `app.listen = function ...`
    if parent.type in ("assignment_expression", "pair"):
        value = parent.named_children[-1]
        return value != node and value.type in _FUNCTION_TYPES
    if parent.type == "assignment":
        return parent.child_by_field_name("left") == node and not _is_local(parent)
    if node not in parent.children_by_field_name("name"):
        return False
    if parent.type == "variable_declarator":
        is_import = _IMPORT_CALL.match(parent.named_children[-1].text or b"")
        return not is_import and not _is_local(parent)
    return bool(_DEFINITION_TYPE.match(parent.type)) and parent.type not in _LOCAL_BINDING_TYPES


def _is_local(node: Node) -> bool:
    ancestor = node.parent
    while ancestor and "function" not in ancestor.type and "method" not in ancestor.type:
        ancestor = ancestor.parent
    return ancestor is not None
