"""The `status` and `reembed` commands."""

from dataclasses import replace

import click

from salience.cli.options import json_option, store_options
from salience.cli.output import pluralize, print_fields, print_json, print_notice, show_progress
from salience.cli.store_access import IN_MEMORY, get_store_config, open_store


@click.command("status")
@json_option
@store_options
def show_status(as_json: bool) -> None:
    """Show the store's location, memory counts and model."""
    status = open_store().get_status()
    if status.location == IN_MEMORY:  # `open_store` substitutes this for a missing store
        status = replace(status, location=get_store_config().locate())
    if as_json:
        print_json(status.to_json())
        return
    type_counts = ", ".join(f"{count:,} {name}" for name, count in status.types.items())
    fields = {
        "Store": status.location,
        "Namespace": status.namespace,
        "Memories": f"{status.memories:,}" + (type_counts and f" ({type_counts})"),
        "Retired": f"{status.retired:,} reversed, superseded or expired",
        "Model": status.model or ("the callers' own vectors" if status.dimensions else "none yet"),
    }
    if status.branch:
        fraction = status.on_branch / max(status.memories, 1)
        fields["Branch"] = f"{status.branch}, with {pluralize(status.on_branch)} ({fraction:.0%})"
    if status.unembedded:
        fields["No vector"] = f"{status.unembedded:,} (run `salience reembed --missing`)"
    print_fields(fields)


@click.command("reembed")
@click.option("--missing", is_flag=True, help="Only embed memories that have no vector.")
@json_option
@store_options
def reembed_memories(missing: bool, as_json: bool) -> None:
    """Re-embed the store with the model in --embedder.

    Every namespace is re-embedded, unless --namespace selects one.
    """
    store = open_store()
    namespaces = [store.namespace] if get_store_config().namespace else store.namespaces()
    embedded_count = 0
    for namespace in namespaces:
        scoped_store = store.scope(namespace=namespace)
        embed = scoped_store.embed_missing if missing else scoped_store.reembed
        with show_progress("Embedding") as progress:
            embedded_count += embed(progress=progress)
    if as_json:
        print_json({"embedded": embedded_count})
    else:
        print_notice(f"Embedded {pluralize(embedded_count)}.")
