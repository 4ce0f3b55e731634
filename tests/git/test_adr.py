"""Parsing architecture decision records."""

from datetime import UTC, datetime

import pytest

from salience.git.history.adr import parse_adr


def test_parse_adr_reads_nygard_format():
    text = (
        "\ufeff# 2. Use MySQL\n\nDate: 2021-03-04\n\n## Status\n\n"
        "Superseded by [5. Use PostgreSQL](0005-use-postgresql.md)\n\n"
        "## Context\n\nWe need a database.\n\n## Decision\n\nWe will use **MySQL**.\n"
    )
    record = parse_adr("docs/adr/0002-use-mysql.md", text.replace("\n", "\r\n"))
    assert record.text == "Use MySQL (superseded)\nWe will use MySQL.\nWe need a database."
    assert record.date == datetime(2021, 3, 4, tzinfo=UTC)
    assert record.superseded_by == "docs/adr/0005-use-postgresql.md"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("---\nstatus: rejected\n---\n# Use Kafka\n## Decision Outcome\nKafka.", "rejected"),
        ("# ADR-7: Use Kafka\n* **Status:** Proposed\n## Decision\nKafka.", "proposed"),
        (
            "# Use Kafka\n## Status\nAccepted\nSupersedes 1\n## Decision\nKafka.",
            "accepted",
        ),
        ("Use Kafka\n=========\n\nDecision\n--------\nKafka.", "accepted"),
    ],
)
def test_parse_adr_reads_other_formats(text, status):
    record = parse_adr("doc/decisions/7.md", text)
    assert (record.title, record.status, record.decision) == ("Use Kafka", status, "Kafka.")
    assert record.superseded_by is None


@pytest.mark.parametrize("path", ["docs/adr/README.md", "docs/adr/0000-template.md", "docs/a.md"])
def test_parse_adr_returns_none_for_non_adr_path(path):
    assert parse_adr(path, "# Title\n## Decision\nText.") is None
