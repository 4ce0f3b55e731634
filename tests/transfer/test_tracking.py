"""A file that is imported again updates the memories that came from it."""

import json
from pathlib import Path

import pytest

from tests.helpers.fakes import get_contents

RULES = "## Tools\n- Install packages with yarn\n- Deploy on Mondays\n"


@pytest.fixture
def import_text(store):
    def write_and_import(text, name="CLAUDE.md", **options):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        return store.import_from(name, **options)

    return write_and_import


def get_live_contents(store):
    return sorted(get_contents(store.query()))


def encode_mem0_page(*records, **fields):
    results = [
        {"id": id, "memory": text, "user_id": "u", "updated_at": f"2026-01-0{day}T00:00:00Z"}
        for id, text, day in records
    ]
    return json.dumps({"results": results, **fields})


def test_changed_rule_supersedes_earlier_version_and_keeps_pin(store, import_text):
    import_text(RULES)
    store.update(store.recall("yarn", k=1)[0].memory.id, pinned=True)
    report = import_text(RULES.replace("yarn", "pnpm").replace("Tools", "Tooling"))
    assert (report.added, report.updated, report.retired) == (0, 2, ())
    assert len(store.query()) == 2
    [pinned] = store.query(pinned=True)
    assert get_contents(store.history(pinned.id)) == [
        "Tools: Install packages with yarn",
        "Tooling: Install packages with pnpm",
    ]


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("a.md", RULES, RULES.replace("yarn", "pnpm")),
        ("a.md", RULES, "## Tools\n- Deploy on Mondays\n"),
        ("a.md", RULES, ""),
        ("a.csv", "content,key\nFixed,\nPort 80,port\n", "content,key\nFixed,\nUse 8080,port\n"),
        ("a.jsonl", '"Fixed"\n"Use yarn"\n', '"Fixed"\n"Use pnpm"\n'),
    ],
)
def test_live_memories_follow_file_through_edit_and_revert(
    store, open_store, import_text, name, first, second
):
    for index, text in enumerate([first, second, first, second]):
        import_text(text, name)
        expected = open_store(namespace=f"expected{index}")
        expected.import_from(name)
        assert get_live_contents(store) == get_live_contents(expected)


def test_removed_rule_that_user_restores_stays_live(store, import_text):
    import_text(RULES)
    shorter = "## Tools\n- Deploy on Mondays\n"
    assert len(import_text(shorter, dry_run=True).retired) == 1
    [id] = import_text(shorter).retired
    store.restore(id)
    assert import_text(shorter).retired == ()
    assert len(store.query()) == 2


def test_rule_that_user_reversed_stays_retired_under_renamed_heading(store, import_text):
    import_text(RULES)
    store.reverse(store.recall("yarn", k=1)[0].memory.id)
    import_text(RULES.replace("Tools", "Tooling"))
    assert get_live_contents(store) == ["Tooling: Deploy on Mondays"]


def test_memory_that_is_not_only_from_file_is_not_retired(store, import_text):
    store.remember("Typed")
    import_text('"Fixed"\n"Typed"\n"In both"\n"Corrected"\n', "a.jsonl")
    import_text('"In both"\n', "b.jsonl")
    store.update(store.recall("Corrected", k=1)[0].memory.id, content="By hand")
    import_text('"Fixed"\n', "a.jsonl")
    assert get_live_contents(store) == ["By hand", "Fixed", "In both", "Typed"]


def test_append_and_new_batch_retire_nothing(store, import_text):
    import_text(RULES)
    import_text("- Another\n", append=True)
    import_text('"Alice likes tea"\n', "batch.jsonl")
    import_text('"Bob likes tea"\n', "batch.jsonl")
    assert len(store.query()) == 5


def test_file_deleted_from_directory_is_retired(store, import_text):
    import_text("- Kept\n", "rules/a.md")
    import_text("- Gone\n", "rules/b.md")
    Path("rules/b.md").unlink()
    store.import_from("rules")
    assert get_live_contents(store) == ["Kept"]


def test_import_without_manifest_is_upgraded_without_duplicates(store, import_text):
    fields = {"role": "system", "metadata": {"source": "CLAUDE.md"}}
    store.remember("Tools: Deploy on Mondays", **fields)
    store.remember("Tools: From another file of this name", **fields)
    report = import_text("# Shop\n## Tools\n- Deploy on Mondays\n")
    assert (report.added, report.updated) == (0, 1)
    assert get_live_contents(store) == [
        "Shop > Tools: Deploy on Mondays",
        "Tools: From another file of this name",
    ]


@pytest.mark.parametrize("days", [(1, 2), (2, 1), (1, 2, 1)])
@pytest.mark.parametrize("name", ["export.json", "export{day}.json"])
def test_latest_mem0_record_with_same_id_is_live(store, import_text, days, name):
    texts = {1: "Lives in Oslo", 2: "Moved to Rome"}
    for day in days:
        page = encode_mem0_page(("m0", "Likes tea", 1), ("m1", texts[day], day))
        import_text(page, name.format(day=day))
    assert get_live_contents(store) == ["Likes tea", "Moved to Rome"]


def test_mem0_page_reports_missing_records_and_retires_nothing(store, import_text):
    import_text(encode_mem0_page(("1", "A", 1), ("2", "B", 1), count=5), "page.json")
    report = import_text(encode_mem0_page(("2", "B", 1), ("3", "C", 1), count=5), "page.json")
    assert report.missing == 3
    assert get_live_contents(store) == ["A", "B", "C"]
