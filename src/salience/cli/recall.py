"""The `recall` and `context` commands."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from salience.cli.options import (
    as_of_option,
    filter_options,
    json_option,
    mode_option,
    personal_option,
    store_options,
    track_option,
)
from salience.cli.output import format_memory, format_table, print_json, print_notice
from salience.cli.store_access import get_store_config, open_store
from salience.models.memory import Hit

_BAR_WIDTH = 28
_COMPONENT_COLORS = {
    "similarity": "blue",
    "recency": "green",
    "importance": "yellow",
    "usage": "magenta",
}


@click.command("recall")
@click.argument("query", nargs=-1, required=True)
@click.option("-k", "--limit", "k", default=10, metavar="N", help="Maximum hits; 10 by default.")
@mode_option
@click.option("--explain", is_flag=True, help="Show each signal's contribution to each score.")
@click.option("--min-score", type=float, help="Omit hits with a lower score.")
@click.option("--relevant-only", is_flag=True, help="Omit hits below the relevance floor.")
@click.option("--rerank", is_flag=True, help="Rescore the top hits with a cross-encoder; slower.")
@as_of_option
@track_option
@filter_options
@json_option
@personal_option
@store_options
def recall_memories(query: tuple[str, ...], explain: bool, as_json: bool, **options: Any) -> None:
    """Find the memories that answer a query."""
    hits = open_store().recall(" ".join(query), **options)
    if as_json:
        print_json([hit.to_json() for hit in hits])
    elif not hits:
        print_notice("Nothing matches.")
    else:
        rows = list(map(_format_row, hits))
        header, *lines = format_table(("ID", "SCORE", "TYPE", "DATE", "MEMORY"), rows)
        click.echo(header)
        for hit, line in zip(hits, lines, strict=True):
            click.echo(line)
            if explain:
                click.echo("\n".join(_format_breakdown(hit, hits[0].score)))


@click.command("context")
@click.argument("task", nargs=-1)
@click.option("--budget", type=int, metavar="N", help="Maximum tokens; 1500 by default.")
@click.option("--exclude-session", metavar="ID", help="Omit this session, such as the current one.")
@as_of_option
@track_option
@filter_options
@json_option
@store_options
def print_context(task: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Print the context for an agent, within a token budget.

    Here --file and --module name what is being worked on: they add memories, and exclude none.
    """
    from salience.factory import read_personal

    store = open_store()
    with read_personal(get_store_config().read_passphrase()) as personal:
        context = store.context(" ".join(task) or None, personal=personal, **options)
    if as_json:
        print_json(context.to_json())
    elif context.text:
        click.echo(context.text)
    elif context.omitted:
        print_notice("The budget is too small for any memory.")
    else:
        print_notice("Nothing to tell yet.")


def _format_row(hit: Hit) -> tuple[object, ...]:
    memory = hit.memory
    text = format_memory(memory, hit.excerpt, outdated=hit.outdated_by is not None)
    return memory.short_id, f"{hit.score:.3f}", memory.type, memory.created_date, text


def _format_breakdown(hit: Hit, top_score: float) -> Iterator[str]:
    """Yield a bar for each score component of `hit`, scaled so that `top_score` fills the width."""
    scale = max(abs(top_score), abs(hit.score), 1e-9)
    for name, value in hit.breakdown.to_json().items():
        length = round(_BAR_WIDTH * min(abs(value) / scale, 1))
        bar = click.style(("█" if value > 0 else "░") * length, fg=_COMPONENT_COLORS[name])
        yield f"          {value:+z.3f} {name:<10} {bar}".rstrip()
        if name == "similarity" and any(hit.signals.values()):
            yield f"{'':17}({_format_signals(hit.signals)})"


def _format_signals(signals: Mapping[str, float]) -> str:
    """Return the first stage's `signals` as percentages, then the change made by a reranker."""
    shares = {name: value for name, value in signals.items() if name != "rerank"}
    total = sum(shares.values())
    parts = [f"{name} {value / total:.0%}" for name, value in shares.items() if value > total / 200]
    if "rerank" in signals:
        parts.append(f"rerank {signals['rerank']:+z.3f}")
    return ", ".join(parts)
