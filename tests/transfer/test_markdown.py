"""Markdown is split according to the kind of document that it is."""

from datetime import date
from pathlib import Path

import pytest

from tests.helpers.fakes import get_contents

NYGARD_RECORD = """# 2. Queue jobs in Postgres

Date: 2023-06-14

## Status

Accepted

## Context

Restarts dropped jobs.

## Decision

We will keep jobs in a table.

```sh
# Status: rejected
```

## Consequences

Workers poll.
"""
MADR_RECORD = """---
status: accepted
date: 4 March 2024
---
# Cache sessions

## Considered Options

* Memcached
* Valkey

## Decision Outcome

Chosen option: "Valkey", because it persists.

## Pros and Cons of the Options

### Memcached

* Good, because it is small
"""


@pytest.fixture
def import_text(store):
    def write_and_import(text, name="notes.md"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        return store.import_from(name)

    return write_and_import


@pytest.mark.parametrize("name", ["docs/adr/0002-queue.md", "queue.md"])
def test_decision_record_becomes_one_dated_decision(store, import_text, name):
    import_text(NYGARD_RECORD, name)
    [memory] = store.query()
    assert (memory.type, memory.created_date) == ("decision", date(2023, 6, 14))
    assert memory.content == (
        "Queue jobs in Postgres: We will keep jobs in a table.\n\n```sh\n# Status: rejected\n```\n"
        "Context: Restarts dropped jobs.\nConsequences: Workers poll."
    )


def test_status_with_more_than_a_keyword_is_kept(store, import_text):
    import_text(NYGARD_RECORD.replace("## Status\n\nAccepted", "Status: accepted for email only"))
    assert "Status: accepted for email only" in store.query()[0].content


def test_content_names_options_without_their_descriptions(store, import_text):
    import_text(MADR_RECORD, "decisions/0001-cache.md")
    [memory] = store.query()
    assert memory.content == (
        'Cache sessions: Chosen option: "Valkey", because it persists.\n'
        "Options considered: Memcached; Valkey"
    )
    assert "Good, because it is small" in memory.metadata["options"]
    assert memory.created_date == date(2024, 3, 4)


def test_decision_that_cites_option_by_number_keeps_options(store, import_text):
    import_text(MADR_RECORD.replace('"Valkey", because', "option 2, because"), "adr/1.md")
    assert "* Valkey" in store.query()[0].content


@pytest.mark.parametrize(
    ("status", "expected"),
    [("Superseded by [3](0003-x.md)", "superseded"), ("Rejected", "reversed")],
)
def test_decision_record_that_no_longer_holds_is_retired(store, import_text, status, expected):
    import_text(NYGARD_RECORD)
    import_text(NYGARD_RECORD.replace("Accepted", status))
    assert store.context().text == ""
    assert sorted(m.status for m in store.query(all=True)) == sorted([expected, "superseded"])


def test_numbered_record_without_sections_is_one_decision(store, import_text):
    import_text("# Queue jobs\n\nThey outlive a restart.\n\n## Recovery\n\nRetry.\n", "adr/001.md")
    expected = ["Queue jobs: They outlive a restart.\nRecovery: Retry."]
    assert get_contents(store.query(type="decision")) == expected


def test_decision_log_preface_and_contents_are_not_decisions(store, import_text):
    text = (
        "# Decisions\n\nNewest first.\n\n## Table of contents\n1. [A](#a)\n## A\nDate: 2025-01-02"
    )
    import_text(text)
    assert get_contents(store.query(type="decision")) == ["A: Date: 2025-01-02"]


def test_decision_table_rows_may_have_pipes_and_partial_dates(store, import_text):
    import_text(
        "| Date | Decision | Why |\n|---|---|---|\n"
        "| Dec 2024 | Return `int | None` | It is optional |\n"
        "| 2023 | Use ruff | fast | simple |\n",
        "decisionLog.md",
    )
    assert [(m.created_date, m.content) for m in store.query(type="decision", sort="newest")] == [
        (date(2024, 12, 1), "Decision: Return `int | None`\nDate: Dec 2024\nWhy: It is optional"),
        (date(2023, 1, 1), "Decision: Use ruff\nDate: 2023\nWhy: fast | simple"),
    ]


def test_decision_log_in_another_language_keeps_entries_whole(store, import_text):
    entry = "## {}\n\n* **Beschreibung:** {}\n* **Begründung:** {}\n\n"
    text = entry.format("Bundler", "Vite", "schnell") + entry.format("Sprache", "Rust", "sicher")
    import_text(text, "decisionLog.md")
    assert sorted(get_contents(store.query(type="decision"))) == [
        "Bundler: * **Beschreibung:** Vite\n* **Begründung:** schnell",
        "Sprache: * **Beschreibung:** Rust\n* **Begründung:** sicher",
    ]


@pytest.mark.parametrize(
    ("intro", "label"),
    [("**Types**:", "Types"), ("**Types:**", "Types"), ("In **new code**:", "In **new code**")],
)
def test_list_introduction_has_no_unbalanced_emphasis(store, import_text, intro, label):
    import_text(f"{intro}\n- Avoid any\n")
    assert get_contents(store.query()) == [f"{label}: Avoid any"]


def test_decision_record_without_title_is_named_after_its_file(store, import_text):
    import_text("## Context\n\nSlow.\n\n## Decision\n\nCache.\n", "use-cache.md")
    assert get_contents(store.query()) == ["use cache: Cache.\nContext: Slow."]


@pytest.mark.parametrize("name", ["template.md", "0000-adr-template.md"])
def test_decision_record_template_is_skipped(import_text, name):
    report = import_text(NYGARD_RECORD, f"adr/{name}")
    assert (report.added, report.skipped[0][1]) == (0, "it is a template")


@pytest.mark.parametrize(
    "entry",
    [
        "## Decision\n\n* [{date} 12:00:00] {what}\n\n## Rationale\n\n* {why}\n\n---\n",
        "[{date} 12:00:00] - {what}\n## Decision\nAgreed.\n## Rationale\n- {why}",
        "## {what}\n- **Date**: {date}\n- **Rationale**: {why}\n",
        "### [{date}] {what}\n\n#### Context\n\n{why}\n",
        "## {date}\n\n### {what}\n\n**Why:** {why}\n",
        "- [{date}] {what}\n  - {why}",
        "| Date | Decision | Reason |\n|---|---|---|\n| {date} | {what} | {why} |\n",
    ],
)
def test_decision_log_entries_are_dated_and_whole(store, import_text, entry):
    entries = [
        {"date": "2025-04-01", "what": "Use webhooks", "why": "Polling is limited"},
        {"date": "2025-05-12", "what": "Store thumbnails locally", "why": "Latency"},
    ]
    text = "\n".join(entry.format(**values) for values in entries)
    import_text(f"# Decision Log\n\n{text}", "decisionLog.md")
    for memory, values in zip(store.query(sort="oldest"), entries, strict=True):
        assert (memory.type, memory.created_date.isoformat()) == ("decision", values["date"])
        assert values["what"] in memory.content and values["why"] in memory.content


def test_decision_log_relates_parallel_lists_by_timestamp(store, import_text):
    first = "* [2025-04-01 09:00:00]"
    second = "* [2025-04-02 09:00:00]"
    text = f"## Decision\n{first} A\n{second} B\n## Rationale\n{first} Ra\n{second} Rb\n"
    import_text(text, "decisionLog.md")
    expected = ["A\nRationale:\n* Ra", "B\nRationale:\n* Rb"]
    assert get_contents(store.query(sort="oldest")) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Billing\n\n## Runtime\n\n- Port 1\n", ["Billing > Runtime: Port 1"]),
        ("---\ntitle: Billing\n---\n- Port 1\n", ["Billing: Port 1"]),
        ("---\ndescription: API rules.\n---\n- Port 1\n", ["API rules: Port 1"]),
        ("# CLAUDE.md\n\n- Port 1\n", ["Port 1"]),
        ("# Rules\n## Never force-push\n## Style\n- Tabs\n", ["Never force-push", "Style: Tabs"]),
        ("## Never force-push\n<!-- why -->\n", ["Never force-push"]),
        ("| a |\n|---|\n| b |\n---\n- c\n", ["| a |\n|---|\n| b |", "c"]),
        ("# Never force-push\n", ["Never force-push"]),
        ("**Avoid**\n\n- globals\n", ["Avoid: globals"]),
        ("Never say:\n\n> It works\n", ["Never say:\n\n> It works"]),
        ("x" * 300 + ":\n\n- a\n- b\n", ["x" * 300 + ":\n\n- a\n\n- b"]),
        ("## Decisions\n- Use Go\n## Status\n- Beta\n", ["Decisions: Use Go", "Status: Beta"]),
        ("- [accepted 2026-03-04] Use Go\n", ["[accepted 2026-03-04] Use Go"]),
    ],
)
def test_statements_keep_their_context(store, import_text, text, expected):
    import_text(text)
    assert get_contents(store.query(sort="oldest")) == expected


@pytest.mark.parametrize(
    "front_matter",
    [
        "tags:\n- api\n- rest\ncreated: 2025-03-04\npaths:\n  - src/api/**\n  - '*.{ts,tsx}'",
        'Tags: [api, "#rest"]\ndate: March 4, 2025\nglobs: src/api/**,*.{ts,tsx}',
        '# Rules\ntags: api, rest\ndate: "2025/03/04"\napplyTo: ["src/api/**", "*.{ts,tsx}"]',
    ],
)
def test_front_matter_becomes_tags_date_and_files(store, import_text, front_matter):
    import_text(f"---\n{front_matter}\n---\n- Paginate\n")
    [memory] = store.query()
    assert set(memory.tags) == {"api", "rest"}
    assert memory.created_date == date(2025, 3, 4)
    assert memory.files == ("src/api/**", "*.{ts,tsx}")


def test_saved_context_is_skipped_and_reported(store, import_text):
    store.remember("Releases go out on Mondays", pinned=True)
    report = import_text(f"{store.context().text}\n(2 more left out.)\n\n## Mine\n- Use tabs\n")
    assert [record.content for record in report.preview] == ["Mine: Use tabs"]
    assert {reason for _, reason in report.skipped} == {"it is Salience's own output"}


def test_directory_import_reads_nested_rules_and_reports_other_files(store):
    for name in "rules/a.mdc", "rules/web/b.md", "rules/c.png", "rules/.trash/d.md":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"- {name}\n")
    report = store.import_from("rules")
    assert get_contents(store.query(sort="oldest")) == ["rules/a.mdc", "rules/web/b.md"]
    assert [Path(location).name for location, _ in report.skipped] == [".trash", "c.png"]
