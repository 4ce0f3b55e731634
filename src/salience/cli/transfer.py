"""The `import` and `export` commands."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from salience.cli.options import EMBED_TIMEOUT_SECS, filter_options, json_option, store_options
from salience.cli.output import (
    pluralize,
    print_json,
    print_notice,
    print_unembedded_notice,
    show_progress,
)
from salience.cli.store_access import get_store_config, open_store
from salience.errors import InvalidInput
from salience.transfer.exporter import EXPORT_FORMATS
from salience.transfer.formats.reader import DATE_ORDERS, FORMATS
from salience.transfer.report import ImportReport, RecordPreview
from salience.upkeep.files import remove_if_unused
from salience.utils.escaping import to_single_line

_MAX_LISTED_RECORDS = 10  # for each category of the report; --json has no limit
_MAX_PREVIEW_LINES = 100
_MAX_PREVIEW_LINE_CHARS = 160


@click.command("import")
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--format", type=click.Choice(FORMATS), help="Required only if detection fails.")
@click.option("--date-order", type=click.Choice(DATE_ORDERS), help="How to parse 03/04/2026.")
@click.option("--all-namespaces", is_flag=True, help="Preserve the namespaces in an export.")
@click.option("--include-forgotten", is_flag=True, help="Also import what was forgotten here.")
@click.option("--append", is_flag=True, help="Only add; do not track changes to FILE.")
@click.option("--dry-run", is_flag=True, help="Store nothing; show how FILE would be split.")
@json_option
@store_options
def import_memories(file: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Import memories from a file, or merge an export.

    FILE is JSON Lines, JSON, CSV, Markdown (notes, rules, decision records) or a directory of it,
    mem0's export, the MCP memory server's file, a coding agent's transcript, or ChatGPT's or
    Claude's conversations.json; - is standard input. When a file is imported again,
    changed records supersede their earlier versions and removed ones are retired.
    """
    try:
        source = sys.stdin.buffer.read() if file == "-" else file
    except MemoryError:
        raise InvalidInput("Standard input does not fit in memory. Import it as a file.") from None
    with (
        _remove_new_store_on_error(),
        open_store(create=not dry_run) as store,
        show_progress("Embedding") as progress,
    ):
        report = store.import_from(
            source, dry_run=dry_run, embed_timeout=EMBED_TIMEOUT_SECS, progress=progress, **options
        )
        has_model = report.added and not dry_run and store.embedder is not None
        unembedded_count = store.get_status().unembedded if has_model else 0
    if as_json:
        print_json(report.to_json())
    else:
        _print_import_report(report)
        print_unembedded_notice(unembedded_count)


@click.command("export")
@click.argument("file", type=click.Path(allow_dash=True), default="-")
@click.option(
    "--format", type=click.Choice(EXPORT_FORMATS), help="Defaults to FILE's extension, or jsonl."
)
@click.option("--vectors", is_flag=True, help="Include vectors, so that an import needs no model.")
@click.option("--all-namespaces", is_flag=True, help="Export every namespace.")
@click.option("--force", "overwrite", is_flag=True, help="Overwrite FILE if it exists.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@filter_options
@store_options
def export_memories(file: str, format: str | None, as_json: bool, **options: Any) -> None:
    """Export memories, with their history, to a file or stdout.

    JSON Lines and JSON are lossless, and `import` reads them. Exports are never encrypted.
    """
    if as_json and format not in (None, "json"):
        raise click.UsageError(f"--json conflicts with --format {format}. Pass only one.")
    options["format"] = "json" if as_json else format
    # A mistyped --store must not overwrite an earlier export with an empty one.
    store = open_store(must_exist=True)
    if file == "-":
        store.export_to(sys.stdout, **options)
        return
    with show_progress("Exporting") as progress:
        exported_count = store.export_to(file, progress=progress, **options)
    print_notice(f"Exported {pluralize(exported_count)} to {file}.")


@contextmanager
def _remove_new_store_on_error() -> Iterator[None]:
    """If the block raises, delete the store file that it created, provided that it is unused."""
    config = get_store_config()
    path = Path(config.locate()).expanduser().absolute()
    existed = os.path.lexists(path)
    try:
        yield
    except BaseException:
        if not existed and os.path.lexists(path):
            remove_if_unused(path, config.read_passphrase())
        raise


def _print_import_report(report: ImportReport) -> None:
    counts = [f"{'Would add' if report.dry_run else 'Added'} {pluralize(report.added)}"]
    if report.updated:
        counts.append(f"{report.updated:,} {'to update' if report.dry_run else 'updated'}")
    if report.retired:
        counts.append(f"{len(report.retired):,} {'to retire' if report.dry_run else 'retired'}")
    if report.duplicates:
        counts.append(pluralize(len(report.duplicates), "duplicate"))
    if report.skipped:
        counts.append(f"{len(report.skipped):,} skipped")
    if report.secrets:
        counts.append(f"{len(report.secrets):,} with secrets redacted")
    click.echo(", ".join(counts) + ".")
    if report.missing:
        click.echo(f"  {report.missing:,} more are on other pages of the export. Import those too.")
    _print_records([f"{id}: no longer in its source" for id in report.retired])
    _print_records([f"{source}: secret ({', '.join(kinds)})" for source, kinds in report.secrets])
    _print_records([f"{source}: skipped, since {reason}" for source, reason in report.skipped])
    if report.dry_run:
        _print_records([f"{source}: duplicate" for source in report.duplicates])
        _print_preview(report.preview)


def _print_preview(records: Sequence[RecordPreview]) -> None:
    for location, memory_type, date, status, content in records[:_MAX_PREVIEW_LINES]:
        labels = filter(None, (memory_type, date, None if status == "active" else status))
        text = to_single_line(content)
        if len(text) > _MAX_PREVIEW_LINE_CHARS:
            text = f"{text[:_MAX_PREVIEW_LINE_CHARS]}…"
        click.echo(f"{to_single_line(location)} ({', '.join(labels)})\n  {text}")
    if len(records) > _MAX_PREVIEW_LINES:
        click.echo(f"These are the first {_MAX_PREVIEW_LINES} records. --json shows up to 1,000.")


def _print_records(lines: Sequence[str]) -> None:
    for line in lines[:_MAX_LISTED_RECORDS]:
        click.echo(f"  {to_single_line(line)}")
    if len(lines) > _MAX_LISTED_RECORDS:
        click.echo(f"  and {len(lines) - _MAX_LISTED_RECORDS:,} more, which --json lists")
