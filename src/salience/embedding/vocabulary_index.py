"""Tokenizing with a large byte-level BPE vocabulary, without loading all of it.

BPE can only produce tokens that are substrings of its input. A tokenizer with just those tokens and
their merges therefore returns the same ids, and compiles in milliseconds instead of seconds.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

_DEFINITION_FILE = "tokenizer.json"
_ARRAY_NAMES = ("edges", "token_ids", "merge_nodes", "merge_offsets")
_ALPHABET_SIZE = 512  # exceeds every code point of the byte-level alphabet
_UNPRINTABLE_BYTES = [*range(33), *range(127, 161), 173]
_BYTE_ALPHABET = {byte: 256 + index for index, byte in enumerate(_UNPRINTABLE_BYTES)}


class VocabularyIndex:
    """A memory-mapped trie of a vocabulary, which `build_vocabulary_index` wrote to `directory`.

    Node 0 is the root. The sorted array `edges` has `parent * _ALPHABET_SIZE + character` for each
    node. A merge is stored as the node of its result and the length of its left part.
    """

    def __init__(self, directory: Path) -> None:
        self._definition = json.loads((directory / _DEFINITION_FILE).read_bytes())
        self._edges, self._token_ids, self._merge_nodes, self._merge_offsets = (
            np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r")) for name in _ARRAY_NAMES
        )

    def create_definition(self, texts: Sequence[str]) -> str:
        """Return the JSON of a tokenizer that is equivalent to the full one for `texts`."""
        tokens = self._find_tokens("".join(texts).encode().decode("latin-1"))
        is_present = np.zeros(len(self._edges), bool)
        is_present[list(tokens)] = True
        ranks = np.flatnonzero(is_present[self._merge_nodes])
        merges = zip(self._merge_nodes[ranks].tolist(), self._merge_offsets[ranks], strict=True)
        model = self._definition["model"]
        vocabulary = {token: int(self._token_ids[node]) for node, token in tokens.items()}
        model = model | {
            "vocab": model["vocab"] | vocabulary,
            "merges": [[tokens[node][:offset], tokens[node][offset:]] for node, offset in merges],
        }
        return json.dumps(self._definition | {"model": model})

    def _find_tokens(self, byte_string: str) -> dict[int, str]:
        """Return the tokens in `byte_string` by node, walking the trie from all offsets at once."""
        text = byte_string.translate(_BYTE_ALPHABET)
        characters = np.frombuffer(f"{text}\0".encode("utf-32-le"), "<u4")  # NUL ends every walk
        starts = np.arange(len(text))
        nodes = np.zeros_like(starts)
        tokens = {}
        length = 0
        while len(starts):
            edges = nodes * _ALPHABET_SIZE + characters[starts + length]
            nodes = np.searchsorted(self._edges, edges, side="right") - 1
            has_edge = self._edges[nodes] == edges
            nodes = nodes[has_edge]
            starts = starts[has_edge]
            length += 1
            unique_nodes, indices = np.unique(nodes, return_index=True)
            for node, start in zip(unique_nodes.tolist(), starts[indices].tolist(), strict=True):
                if self._token_ids[node] >= 0:
                    tokens[node] = text[start : start + length]
        return tokens


def build_vocabulary_index(tokenizer_path: Path, directory: Path) -> None:
    """Index the vocabulary in `tokenizer_path`, and write the result to `directory`.

    The tokenizer must be a byte-level BPE that neither normalizes nor prefixes its input.
    """
    definition = json.loads(tokenizer_path.read_bytes())
    vocabulary = definition["model"]["vocab"]
    merges = definition["model"]["merges"]
    prefixes = {token[:end] for token in vocabulary for end in range(len(token) + 1)}
    ordered_prefixes = sorted(sorted(prefixes), key=len)
    nodes = {prefix: node for node, prefix in enumerate(ordered_prefixes)}
    edges = [
        nodes[prefix[:-1]] * _ALPHABET_SIZE + ord(prefix[-1]) for prefix in ordered_prefixes[1:]
    ]
    arrays: Sequence[Any] = (
        np.array([-1, *edges], np.int64),
        np.array([vocabulary.get(prefix, -1) for prefix in ordered_prefixes], np.int32),
        np.array([nodes[left + right] for left, right in merges], np.int32),
        np.array([len(left) for left, _ in merges], np.int16),
    )
    for name, array in zip(_ARRAY_NAMES, arrays, strict=True):
        np.save(directory / f"{name}.npy", array)
    required_tokens = {token: token_id for token, token_id in vocabulary.items() if len(token) == 1}
    required_tokens |= {token["content"]: token["id"] for token in definition["added_tokens"]}
    definition["model"] |= {"vocab": required_tokens, "merges": []}
    (directory / _DEFINITION_FILE).write_text(json.dumps(definition), encoding="ascii")
