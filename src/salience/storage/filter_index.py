"""The `labels` table: an index of filter values, so that a selective filter reads few rows.

A label is a hash of a column, a key and a value. A memory has one for its module, its author, each
of its files and their parent directories, and each scalar in its tags and metadata. Labels only
select candidate rows, which are then tested against the filter, so hash collisions are harmless.
The words with which a memory describes an error are labels too, for `probe`.
"""

import json
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from salience.models.filters import Condition
from salience.models.memory import Memory
from salience.storage.label_hash import ERROR_LABELS_VERSION, hash_error_word, hash_label
from salience.storage.namespace import NamespaceTransaction
from salience.utils.error_words import extract_error_words


def compute_labels(memory: Memory, analyzer_version: int) -> set[int]:
    """Return the labels of `memory`, in an index of `analyzer_version`."""
    labels: set[int] = set()
    if analyzer_version >= ERROR_LABELS_VERSION:
        labels.update(map(hash_error_word, extract_error_words(memory.content)))
    for column, name in ("module", memory.module), ("author", memory.author):
        if name is not None:
            labels.add(hash_label(column, None, name))
    for file in memory.files:
        paths = accumulate(file.split("/"), "{}/{}".format)
        labels.update(hash_label("files", None, path) for path in paths)
    for column, entries in ("tags", memory.tags), ("metadata", memory.metadata):
        if entries:
            labels.update(
                hash_label(column, key, value)
                for key, value in entries.items()
                if _is_scalar(value)
            )
    return labels


def insert_labels(transaction: NamespaceTransaction, memories: Mapping[int, Memory]) -> None:
    """Insert the labels of `memories`, which are keyed by slot."""
    base = transaction.state.base
    rows = [
        (base, label, slot)
        for slot, memory in memories.items()
        for label in compute_labels(memory, transaction.state.analyzer_version)
    ]
    if rows:
        transaction.connection.insert_rows("labels", ("base", "label", "slot"), sorted(rows))


def delete_labels(transaction: NamespaceTransaction, memories: Mapping[int, Memory]) -> None:
    """Delete the labels of `memories`, which are keyed by slot."""
    slots_by_label: dict[int, list[int]] = {}
    for slot, memory in memories.items():
        for label in compute_labels(memory, transaction.state.analyzer_version):
            slots_by_label.setdefault(label, []).append(slot)
    sql = f"""DELETE FROM labels WHERE base = :base AND label = :label
        AND slot IN ({transaction.dialect.build_array_select(":slots", int)})"""
    for label, slots in slots_by_label.items():
        transaction.execute(sql, label=label, slots=str(slots))


def find_candidate_seqs(
    transaction: NamespaceTransaction, conditions: Iterable[Condition], max_rows: int
) -> list[int] | None:
    """Return the `seq` of each row that may match the most selective of `conditions`.

    Return None if no indexed condition has fewer than `max_rows` candidates.
    """
    seqs = None
    for labels in map(_compute_condition_labels, conditions):
        if labels is None:
            continue
        labels_sql = transaction.dialect.build_array_select(":labels", int)
        sql = f"""SELECT base + slot FROM labels WHERE base = :base AND label IN ({labels_sql})
            LIMIT :max_rows"""
        rows = transaction.execute(sql, labels=str(labels), max_rows=max_rows)
        if len(rows) < max_rows:
            seqs = [seq for (seq,) in rows]
            max_rows = len(rows)
    return seqs


def _compute_condition_labels(condition: Condition) -> list[int] | None:
    """Return labels of which every match of `condition` has one, or None if it is not indexed."""
    column, operator, value, path = condition
    key = path[0] if path else None  # only a top-level key occurs outside a logical operator
    if column == "files" and operator == "in":
        return [hash_label(column, None, file.rstrip("/")) for file in value]
    if operator not in ("eq", "in") or (key is None and column not in ("module", "author")):
        return None
    value = value if key is None else json.loads(value)
    operands = value if operator == "in" else [value]
    if not all(map(_is_scalar, operands)):
        return None
    return [hash_label(column, key, operand) for operand in operands]


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list | tuple)
