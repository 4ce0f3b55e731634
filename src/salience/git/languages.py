"""The source languages that Salience recognizes. To add one, add its spec to `LANGUAGES`."""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class Grammar(NamedTuple):
    """A tree-sitter grammar: the `module` and `function` that load it, and its comment nodes."""

    module: str
    function: str = "language"
    comment_query: str = "(comment) @comment"


class ConventionRule(NamedTuple):
    """A style choice that is detected in each file.

    Attributes:
        group: The sentence that reports the convention, such as "imports".
        topic: Identifies the rule within its group. It is stored in the sync state.
        query: A tree-sitter query whose `@match` nodes are the occurrences.
        choices: Maps regular expressions to statements. The first to match the start of an
            occurrence applies, and an occurrence that matches none is ignored. `{package}` matches
            the name of any directory above the file. An empty statement counts as a vote but is
            never reported, because an agent makes that choice by default.
        scope: The files that the rule applies to.
    """

    group: str
    topic: str
    query: str
    choices: Mapping[str, str]
    scope: Literal["source", "tests", "all"] = "source"


class LanguageSpec(NamedTuple):
    """A source language. Without a grammar it is tokenized by Pygments and has no conventions.

    Attributes:
        name: The name used in mined text.
        extensions: Its file extensions, without the dot.
        grammar: The tree-sitter grammar that parses it.
        grammar_overrides: The grammars of extensions that need a different one.
        stub_suffixes: The suffixes of type declaration files, which do not vote on conventions.
        convention_rules: The conventions to detect in its files, in reporting order.
        file_name_choices: Maps patterns of file stems to statements, as `ConventionRule.choices`.
        directory_module_file: The file that can define a directory's module instead of a sibling
            file named after the directory.
        has_fixed_test_layout: Whether the toolchain dictates the names and locations of tests.
        collects_tests_by_name: Whether test runners ignore files that are not named as tests.
        platform: Its name in "minimum supported X version".
        platform_pattern: Matches that platform in a lower-case commit subject.
        interpreters: The programs that identify it in a shebang line.
        lexer_extensions: Maps an interpreter or extension to the extension of a Pygments lexer.
        non_citation_extensions: The extensions that do not make a word in prose a cited file.
    """

    name: str
    extensions: tuple[str, ...]
    grammar: Grammar | None = None
    grammar_overrides: Mapping[str, Grammar] = {}
    stub_suffixes: tuple[str, ...] = ()
    convention_rules: tuple[ConventionRule, ...] = ()
    file_name_choices: Mapping[str, str] = {}
    directory_module_file: str = ""
    has_fixed_test_layout: bool = False
    collects_tests_by_name: bool = False
    platform: str = ""
    platform_pattern: str = ""
    interpreters: tuple[str, ...] = ()
    lexer_extensions: Mapping[str, str] = {}
    non_citation_extensions: tuple[str, ...] = ()


_SNAKE_CASE = r"_*[a-z][a-z0-9]*_[a-z0-9_]+$"
_CAMEL_CASE = r"_*[a-z][a-z0-9]*[A-Z][A-Za-z0-9]*$"
_RELATIVE_PATH = r"""["']\.\.?/"""
_NODE_BUILTINS = "(assert|buffer|child_process|crypto|events|fs|https?|net|os|path|stream|url|util)"
_PYTHON_FUNCTION_QUERY = "(function_definition name: (identifier) @match)"

_PYTHON_RULES = (
    ConventionRule(
        "naming",
        "functions",
        _PYTHON_FUNCTION_QUERY,
        {_CAMEL_CASE: "camelCase functions", _SNAKE_CASE: ""},
    ),
    ConventionRule(
        "imports",
        "own",
        "[(import_statement) (import_from_statement)] @match",
        {
            r"from \.": "relative within the package",
            r"(from|import) {package}\b": "absolute within the package",
        },
    ),
    ConventionRule(
        "imports",
        "names",
        "(module) @match",
        {
            r"(?ms).*^from [\w.]+ import \(?\s*\w+( as \w+)?,": "",
            r"(?ms)(?>.*?^from [\w.]+ import ){5}": "one name per `from` line",
        },
    ),
    ConventionRule(
        "imports",
        "typing",
        "[(import_statement) (import_from_statement)] @match",
        {r"import typing( as \w+)?$": r"`import typing\1`", "from typing ": ""},
    ),
    ConventionRule(
        "imports",
        "future",
        "(module) @match",
        {
            r"(?ms).*^from __future__ import annotations": "`from __future__ import annotations`",
            r"(?ms).*^(def|class) ": "",
        },
    ),
    ConventionRule(
        "style",
        "annotations",
        '(function_definition "->" @match) (function_definition !return_type "def" @match)',
        {"->": "type-annotated functions", "def": ""},
    ),
    ConventionRule(
        "style",
        "docstrings",
        "(block . (expression_statement (string) @match))",
        {
            r"(?s).*\n +:param ": "Sphinx `:param x:` docstrings",
            r"(?s).*\n +Args:\n": "Google-style `Args:` docstrings",
            r"(?s).*\n +Parameters\n +---": "NumPy-style docstrings",
        },
    ),
    ConventionRule(
        "style", "quotes", "(string_start) @match", {r"\w*'$": "single quotes", r'\w*"$': ""}
    ),
    ConventionRule(
        "errors",
        "chaining",
        "(except_clause (block (raise_statement) @match))",
        {
            r"(?s).*\sfrom [\w.]+$": "inside `except`, raise with an explicit `from`",
            r"raise [\w.]+\(": "",
        },
    ),
    ConventionRule(
        "errors",
        "types",
        "(raise_statement (call function: (_) @match))",
        {
            r"(Value|Type|Runtime|Key|Index|OS|Lookup)Error$|Exception$": "",
            r"(?!NotImplemented|Assertion|Attribute|Import|Stop|System)[A-Z]": (
                "raise specific exception classes, not built-ins such as ValueError"
            ),
        },
    ),
    ConventionRule(
        "tests",
        "shape",
        "(module [(function_definition) (decorated_definition) (class_definition)] @match)",
        {
            r"(?s)(@.*\n)?(async )?def test": "plain functions, not classes",
            r"class \w+\([\w.]*TestCase\b": "`TestCase` classes",
            r"class Test": "methods of plain `Test*` classes",
        },
        "tests",
    ),
)

_JAVASCRIPT_RULES = (
    ConventionRule(
        "naming",
        "functions",
        "(function_declaration name: (identifier) @match)",
        {_SNAKE_CASE: "snake_case functions", _CAMEL_CASE: ""},
    ),
    ConventionRule(
        "imports",
        "system",
        "(import_statement) @match (call_expression function: (identifier) @match)",
        {r"import\b": "", "require$": "CommonJS `require`"},
        "all",
    ),
    ConventionRule(
        "imports",
        "builtins",
        "(import_statement source: (_) @match) "
        "(variable_declarator value: (call_expression) @match)",
        {
            r"""(require\()?["']node:""": "`node:` prefix on built-ins",
            rf"""(require\()?["']{_NODE_BUILTINS}["']""": "",
        },
        "all",
    ),
    ConventionRule(
        "imports",
        "extensions",
        "(import_statement source: (_) @match)",
        {
            rf"{_RELATIVE_PATH}.*\.([jt]s)x?.$": r"relative paths end in `.\1`",
            rf"{_RELATIVE_PATH}(.*/)?[\w-]+.$": "no extension on relative paths",
        },
    ),
    ConventionRule(
        "style",
        "exports",
        "(export_statement) @match",
        {r"export default\b": "default exports", "": "named exports"},
    ),
    ConventionRule(
        "style",
        "variables",
        "[(variable_declaration) (lexical_declaration)] @match",
        {r"var\b": "`var` rather than `const` or `let`", "": ""},
        "all",
    ),
    ConventionRule(
        "style",
        "semicolons",
        "[(expression_statement) (return_statement) (import_statement)] @match",
        {r"(?s).*;$": "semicolons", "": "no semicolons"},
        "all",
    ),
    ConventionRule(
        "style", "quotes", "(string) @match", {"'": "single quotes", '"': "double quotes"}, "all"
    ),
    ConventionRule(
        "errors",
        "types",
        "(throw_statement (new_expression constructor: (_) @match))",
        {r"(Type|Range|Syntax)?Error$": "", "": "throw specific error classes, not `Error`"},
    ),
    ConventionRule(
        "tests",
        "shape",
        "(call_expression function: (identifier) @match)",
        {"it$": "cases use `it()`", "test$": "cases use `test()`"},
        "tests",
    ),
)

_GO_RULES = (
    ConventionRule(
        "imports",
        "groups",
        "(import_spec_list) @match",
        {
            r'(?s).*"[\w/]+"\n\s*\n.*"\w+\.\w+': "",
            r'(?s)(?=.*"[\w/]+").*"\w+\.\w+': "one group, standard library and others together",
        },
    ),
    ConventionRule(
        "errors",
        "wrapping",
        "(call_expression function: (selector_expression)) @match",
        {
            r"fmt\.Errorf\(.*%w": "wrap with `fmt.Errorf` and `%w`",
            r"errors\.(Wrap|WithMessage)f?\(": "wrap with `errors.Wrap`",
            r"fmt\.Errorf\(.*\berr\b": "",
        },
    ),
    ConventionRule(
        "tests",
        "package",
        "(package_clause) @match",
        {r".*_test$": "in an external `_test` package", "": "in the package under test"},
        "tests",
    ),
    ConventionRule(
        "tests",
        "assertions",
        "(call_expression function: (selector_expression) @match)",
        {
            r"(assert|require)\.": "checks use `assert`/`require`",
            r"t\.(Error|Fatal)f?$": "checks use plain `t.Error`/`t.Fatal`",
        },
        "tests",
    ),
)

_RUST_RULES = (
    ConventionRule(
        "imports",
        "grouping",
        "(source_file) @match",
        {
            r"(?ms)(?>.*?^use std::){2}": "separate `use` lines, not one nested tree",
            r"(?ms).*^use std::\{[^;]*::": "one nested `use std::{...}` tree",
        },
    ),
    ConventionRule(
        "imports",
        "own",
        "(source_file (use_declaration) @match)",
        {"use crate::": "`crate::` paths rather than `super::`", "use super::": "`super::` paths"},
    ),
    ConventionRule(
        "errors",
        "types",
        "[(impl_item) (attribute_item)] @match",
        {
            r"impl (std::)?(error::)?Error for ": "error types implement `Error` by hand",
            r"#\[error\(": "error types derive `thiserror::Error`",
        },
    ),
    ConventionRule(
        "tests",
        "placement",
        "(mod_item) @match",
        {
            r"mod tests? \{": "unit tests in an inline `mod tests`",
            r"mod tests?;": "unit tests in a separate `tests.rs` module",
        },
    ),
)

_TYPESCRIPT_RULES = (
    *_JAVASCRIPT_RULES,
    ConventionRule(
        "style",
        "shapes",
        "(interface_declaration) @match (type_alias_declaration value: (object_type)) @match",
        {"interface": "`interface` for object types", "type": "`type` for object types"},
    ),
)

_JAVASCRIPT_FILE_NAMES = {
    r"[a-z0-9]+(-[a-z0-9]+)+": "kebab-case file names",
    r"[a-z0-9]+(_[a-z0-9]+)+": "snake_case file names",
    r"[a-z][a-z0-9]*[A-Z]\w*": "camelCase file names",
    r"[A-Z][a-z]\w*": "PascalCase file names",
}

LANGUAGES = (
    LanguageSpec(
        "Python",
        ("py", "pyi"),
        grammar=Grammar("tree_sitter_python"),
        stub_suffixes=(".pyi",),
        convention_rules=_PYTHON_RULES,
        file_name_choices={r"_[a-z]\w*": "modules are private (`_name.py`)", r"[a-z]\w*": ""},
        collects_tests_by_name=True,
        platform="Python",
        platform_pattern=r"python|py(?=\d)",
        interpreters=("python",),
        lexer_extensions={"python": "py"},
    ),
    LanguageSpec(
        "JavaScript",
        ("js", "jsx", "mjs", "cjs"),
        grammar=Grammar("tree_sitter_javascript"),
        convention_rules=_JAVASCRIPT_RULES,
        file_name_choices=_JAVASCRIPT_FILE_NAMES,
        platform="Node.js",
        platform_pattern=r"node(?:\.?js)?",
        interpreters=("node",),
        lexer_extensions={"node": "js"},
    ),
    LanguageSpec(
        "TypeScript",
        ("ts", "mts", "cts", "tsx"),
        grammar=Grammar("tree_sitter_typescript", "language_typescript"),
        grammar_overrides={"tsx": Grammar("tree_sitter_typescript", "language_tsx")},
        stub_suffixes=(".d.ts",),
        convention_rules=_TYPESCRIPT_RULES,
        file_name_choices=_JAVASCRIPT_FILE_NAMES,
    ),
    LanguageSpec(
        "Rust",
        ("rs",),
        grammar=Grammar(
            "tree_sitter_rust", comment_query="[(line_comment) (block_comment)] @comment"
        ),
        convention_rules=_RUST_RULES,
        directory_module_file="mod.rs",
        has_fixed_test_layout=True,
        platform="Rust",
        platform_pattern=r"rust|msrv",
    ),
    LanguageSpec(
        "Go",
        ("go",),
        grammar=Grammar("tree_sitter_go"),
        convention_rules=_GO_RULES,
        has_fixed_test_layout=True,
        platform="Go",
        platform_pattern=r"go(?:lang)?",
    ),
    LanguageSpec(
        "Ruby",
        ("rb",),
        platform="Ruby",
        platform_pattern=r"ruby",
        interpreters=("ruby",),
        lexer_extensions={"ruby": "rb"},
    ),
    LanguageSpec("Java", ("java",), platform="Java", platform_pattern=r"java|jdk"),
    LanguageSpec("PHP", ("php",), platform="PHP", platform_pattern=r"php"),
    LanguageSpec("C", ("c", "h")),
    LanguageSpec("C#", ("cs",)),
    LanguageSpec("C++", ("cc", "cpp", "cxx", "hpp"), non_citation_extensions=("cxx",)),
    LanguageSpec("Clojure", ("clj",), non_citation_extensions=("clj",)),
    LanguageSpec("Dart", ("dart",), non_citation_extensions=("dart",)),
    LanguageSpec("Elixir", ("ex", "exs"), non_citation_extensions=("ex", "exs")),
    LanguageSpec("Erlang", ("erl",), non_citation_extensions=("erl",)),
    LanguageSpec("Haskell", ("hs",), non_citation_extensions=("hs",)),
    LanguageSpec("Julia", ("jl",), non_citation_extensions=("jl",)),
    LanguageSpec("Kotlin", ("kt",)),
    LanguageSpec("Lua", ("lua",), non_citation_extensions=("lua",)),
    LanguageSpec("Objective-C", ("m", "mm"), non_citation_extensions=("m", "mm")),
    LanguageSpec("OCaml", ("ml",), non_citation_extensions=("ml",)),
    LanguageSpec(
        "Perl",
        ("pl",),
        interpreters=("perl",),
        lexer_extensions={"perl": "pm"},
        non_citation_extensions=("pl",),
    ),
    LanguageSpec("PowerShell", ("ps1",), non_citation_extensions=("ps1",)),
    LanguageSpec("R", ("r", "R"), non_citation_extensions=("r", "R")),
    LanguageSpec("Scala", ("scala",), non_citation_extensions=("scala",)),
    LanguageSpec(
        "Shell",
        ("sh", "bash"),
        interpreters=("sh", "bash", "zsh"),
        non_citation_extensions=("bash",),
    ),
    LanguageSpec("Svelte", ("svelte",), lexer_extensions={"svelte": "vue"}),
    LanguageSpec("Swift", ("swift",)),
    LanguageSpec("Vue", ("vue",)),
    LanguageSpec("Zig", ("zig",), non_citation_extensions=("zig",)),
)
