"""Generate docs/api.md from the signatures and docstrings of the public API."""

import argparse
import ast
import copy
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import salience
from salience import errors

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "api.md"
MAX_SIGNATURE_LENGTH = 96

HEADER = """\
# API reference

<!-- Generated from docstrings by scripts/generate_api_reference.py. Update with `make docs`. -->

The [library guide](library.md) has examples, and the [glossary](glossary.md) defines the terms."""

ERROR_NAMES = [name for name in vars(errors) if name in salience.__all__]

# Each section maps module names to the names that it documents.
SECTIONS: dict[str, dict[str, list[str]]] = {
    "Opening and using a store": {
        "salience": ["open", "Store"],
        "salience.core.sessions": ["Session"],
        "salience.git.service": ["Repository"],
        "salience.core.tokens": ["TokenRegistry"],
    },
    "Results": {
        "salience": ["Memory", "Hit", "Context", "Event"],
        "salience.core.status": ["StoreStatus"],
        "salience.core.statistics": ["Stats"],
        "salience.git.service": ["SyncReport"],
        "salience.transfer.report": ["ImportReport"],
        "salience.upkeep.integrity": ["VerificationResult"],
        "salience.upkeep.compaction": ["CompactionResult"],
    },
    "Scoring": {"salience": ["ScoreWeights", "ScoreBreakdown", "QualityBreakdown"]},
    "Embedders": {"salience": ["Embedder", "OnnxEmbedder", "OpenAIEmbedder"]},
    "asyncio": {"salience.aio": ["AsyncStore", "AsyncSession"]},
    "Import, export and maintenance": {
        "salience.transfer": ["export_records", "import_records"],
        "salience.upkeep.backups": ["restore"],
        "salience.upkeep.salvage": ["salvage", "SalvageResult"],
        "salience.upkeep.encryption": ["encrypt", "decrypt", "rekey"],
        "salience.migration": ["migrate", "Migration"],
    },
    "Evaluating recall": {
        "salience.evaluation": ["read_questions", "evaluate", "Question", "Evaluation"]
    },
    "Integrations": {
        "salience.mcp": ["build_server"],
        "salience.adapters.langgraph": ["SalienceStore", "AsyncSalienceStore"],
        "salience.adapters.openai_agents": ["SalienceSession"],
    },
    "Errors": {"salience": ERROR_NAMES},
}
SECTION_INTRODUCTIONS = {
    "Opening and using a store": "The `filters` arguments are [listed here](library.md#filters).",
    "asyncio": "`await salience.aio.open(...)` is [`open`](#open), but returns an `AsyncStore`.",
}
# Store methods return these classes, so their import paths and constructors are not documented.
INTERNAL_MODULE_PREFIXES = (
    "salience.core.",
    "salience.git.",
    "salience.transfer.report",
    "salience.upkeep.compaction",
    "salience.upkeep.integrity",
)
# Public for the package's own use, but not supported for users.
INTERNAL_MEMBERS = {
    "Store.__init__",
    "Memory.from_fields",
    "Memory.with_fields",
    "Memory.with_conflicts",
    "Memory.to_stored_json",
    "ScoreWeights.compute_bonuses",
    "ScoreWeights.compute_breakdown",
    "ScoreWeights.compute_max_multiplier",
    "ScoreWeights.compute_usage_bonus",
}

type Function = ast.FunctionDef | ast.AsyncFunctionDef


@cache
def parse_module(module_name: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[module_name]))


def find_definition(module_name: str, name: str) -> Function | ast.ClassDef:
    """Return the syntax tree of `name`, which `module_name` defines or imports.

    The source is used instead of `inspect.signature`, since it preserves type aliases.
    """
    defining_module = pkgutil.resolve_name(f"{module_name}:{name}").__module__
    nodes = parse_module(defining_module).body
    return next(node for node in nodes if getattr(node, "name", None) == name)


def format_signature(name: str, function: Function) -> str:
    """Return a code block with the signature of `function`, without `self`."""
    parameters = [
        parameter
        for parameter in split_parameters(ast.unparse(function.args))
        if parameter not in ("self", "cls")
    ]
    if parameters[:1] == ["/"]:
        del parameters[0]
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    has_return_type = function.returns and function.name != "__init__"
    suffix = f" -> {ast.unparse(function.returns)}" if has_return_type else ""
    signature = f"{prefix}{name}({', '.join(parameters)}){suffix}"
    if len(signature) > MAX_SIGNATURE_LENGTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        signature = f"{prefix}{name}(\n{lines}){suffix}"
    return f"```text\n{signature}\n```"


def split_parameters(source: str) -> Iterator[str]:
    """Yield the parameters in `source`, which is split at the commas outside brackets."""
    pending: list[str] = []
    for part in source.split(", "):
        pending.append(part)
        parameter = ", ".join(pending)
        if sum(map(parameter.count, "([{")) == sum(map(parameter.count, ")]}")):
            yield parameter.replace("=", " = ", 1).replace("_UNCHANGED", "...")
            pending.clear()


def is_property(function: Function) -> bool:
    return any(ast.unparse(node).endswith("property") for node in function.decorator_list)


def format_attribute_row(name: str, annotation: ast.expr, description: str | None) -> str:
    cells = f"`{name}`", f"`{ast.unparse(annotation)}`", " ".join((description or "").split())
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def iter_attribute_rows(definition: ast.ClassDef) -> Iterator[str]:
    """Yield a table row for each public field and property of `definition`."""
    for node, next_node in zip(definition.body, [*definition.body[1:], None], strict=True):
        match node:
            case ast.AnnAssign(target=ast.Name(id=name)) if not name.startswith("_"):
                docstring = next_node.value.value if isinstance(next_node, ast.Expr) else ""
                if isinstance(node.value, ast.Constant) and type(node.value.value) in (int, float):
                    docstring += f" Default: `{node.value.value!r}`."
                yield format_attribute_row(name, node.annotation, docstring)
            case ast.FunctionDef(name=name) if is_property(node) and not name.startswith("_"):
                yield format_attribute_row(name, node.returns, ast.get_docstring(node))


def iter_member_blocks(definition: ast.ClassDef, *, has_constructor: bool) -> Iterator[str]:
    """Yield the Markdown blocks for the constructor, attributes and methods of `definition`."""
    methods = {
        node.name: node
        for node in definition.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and not is_property(node)
        and f"{definition.name}.{node.name}" not in INTERNAL_MEMBERS
    }
    if has_constructor and "__init__" in methods:
        yield format_signature(definition.name, methods["__init__"])
        yield ast.get_docstring(methods["__init__"]) or ""
    rows = list(iter_attribute_rows(definition))
    if rows:
        yield "\n".join(["| Attribute | Type | Description |", "|---|---|---|", *rows])
    for name, method in methods.items():
        if not name.startswith("_"):
            yield f"#### {definition.name}.{name}"
            yield format_signature(name, method)
            yield ast.get_docstring(method) or ""


def iter_definition_blocks(module_name: str, name: str) -> Iterator[str]:
    """Yield the Markdown blocks for the class or function `name` of `module_name`."""
    definition = find_definition(module_name, name)
    is_importable = not module_name.startswith(INTERNAL_MODULE_PREFIXES)
    yield f"### {name}"
    if not isinstance(definition, ast.ClassDef):
        yield format_signature(f"{module_name}.{name}", definition)
        yield ast.get_docstring(definition) or ""
        return
    if is_importable:
        bases = [ast.unparse(base) for base in definition.bases]
        public_bases = ", ".join(base for base in bases if not base.startswith("_"))
        yield f"`class {module_name}.{name}{f'({public_bases})' if public_bases else ''}`"
    yield ast.get_docstring(definition) or ""
    yield from iter_member_blocks(
        inherit_private_bases(module_name, definition), has_constructor=is_importable
    )


def inherit_private_bases(module_name: str, definition: ast.ClassDef) -> ast.ClassDef:
    """Return `definition` with the members of its private bases, which have no section."""
    inherited = [
        member
        for base in definition.bases
        if isinstance(base, ast.Name) and base.id.startswith("_")
        for member in find_definition(module_name, base.id).body
    ]
    return copy.replace(definition, body=inherited + definition.body)


def render_reference() -> str:
    """Return the text of docs/api.md."""
    table_rows = ["| Section | Names |", "|---|---|"]
    blocks = []
    for title, modules in SECTIONS.items():
        blocks += [f"## {title}", SECTION_INTRODUCTIONS.get(title, "")]
        links = []
        for module_name, names in modules.items():
            for name in names:
                links.append(f"[`{name}`](#{name.lower()})")
                blocks += iter_definition_blocks(module_name, name)
        table_rows.append(f"| {title} | {', '.join(links)} |")
    return "\n\n".join(filter(None, [HEADER, "\n".join(table_rows), *blocks])) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the file is out of date")
    options = parser.parse_args()
    reference = render_reference()
    if not options.check:
        OUTPUT_PATH.write_text(reference, "utf-8")
    elif OUTPUT_PATH.read_text("utf-8") != reference:
        sys.exit(f"{OUTPUT_PATH} is out of date. Run `make docs`.")


if __name__ == "__main__":
    main()
