"""The `eval` command."""

from dataclasses import asdict, replace

import click

from salience.cli.options import json_option, mode_option, store_options
from salience.cli.output import pluralize, print_json, print_table
from salience.cli.store_access import open_store
from salience.errors import InvalidInput
from salience.models.scoring import ScoreWeights
from salience.utils.escaping import to_single_line
from salience.utils.validation import format_value

_MAX_PRINTED_MISSES = 10


@click.command("eval")
@click.argument("file")
@click.option("-k", "k", default=10, metavar="N", help="The recall cutoff; 10 by default.")
@click.option("--passes", default=5, metavar="N", help="Passes that measure drift; 5 by default.")
@click.option(
    "--weights",
    "weight_overrides",
    multiple=True,
    metavar="NAME=N,...",
    help="Weights to compare with the store's, such as beta=0,delta=0.2. Repeatable.",
)
@mode_option
@json_option
@store_options
def evaluate_recall(
    file: str, k: int, passes: int, weight_overrides: tuple[str, ...], mode: str, as_json: bool
) -> None:
    """Score recall on your own labelled questions.

    FILE is JSON Lines, JSON, CSV or TSV. Each question has a `query`, and as `evidence` the ids,
    keys or commits of the memories that answer it. Usage counters are not changed.
    """
    from salience.evaluation import evaluate, read_questions

    store = open_store()
    baseline = store.weights
    candidates = [baseline, *(_override_weights(baseline, text) for text in weight_overrides)]
    questions = read_questions(file, store)
    results = [
        evaluate(store, questions, k=k, passes=passes, weights=weights, mode=mode)
        for weights in candidates
    ]
    if as_json:
        print_json([result.to_json() for result in results])
        return
    print_table(
        (f"RECALL@{k}", "MRR", "DRIFT", "WEIGHTS"),
        [
            (f"{result.recall:.3f}", f"{result.mrr:.3f}", f"{result.drift:.1%}", label)
            for result, label in zip(results, ("current", *weight_overrides), strict=True)
        ],
    )
    missed_queries = results[0].missed
    click.echo(f"\n{pluralize(len(questions), 'question')}, {len(missed_queries):,} missed.")
    for query in missed_queries[:_MAX_PRINTED_MISSES]:
        click.echo(f"  {to_single_line(query)}")


def _override_weights(weights: ScoreWeights, overrides: str) -> ScoreWeights:
    """Return `weights` with the comma-separated NAME=NUMBER pairs in `overrides` applied."""
    pairs = (pair.partition("=") for pair in overrides.split(","))
    try:
        return replace(weights, **{name.strip(): float(value) for name, _, value in pairs})
    except InvalidInput:
        raise
    except TypeError, ValueError:
        raise InvalidInput(
            f"Cannot parse --weights {format_value(overrides)}. Use NAME=NUMBER pairs such as "
            f"beta=0,delta=0.2, with these names: {', '.join(asdict(weights))}."
        ) from None
