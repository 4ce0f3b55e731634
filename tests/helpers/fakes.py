"""A fake clock and embedder, and a runner for the real command."""

import json
import os
import re
import subprocess
import sys
import zlib
from datetime import UTC, datetime, timedelta

import numpy as np

NOW = datetime(2026, 3, 4, 12, tzinfo=UTC)


class FakeClock:
    def __init__(self):
        self.now = NOW

    def __call__(self):
        return self.now

    def advance(self, **amount):
        self.now += timedelta(**amount)


def time_ago(**amount):
    return NOW - timedelta(**amount)


def embed_bag_of_words(texts, dimensions=384):
    """Return a sum of random word vectors for each text, so cosine measures word overlap."""

    def embed_word(word):
        return np.random.default_rng(zlib.crc32(word.encode())).standard_normal(dimensions)

    return [sum(map(embed_word, re.findall(r"\w+", text.lower()) or [text])) for text in texts]


def get_contents(results):
    """Return the content of each memory or hit in `results`."""
    return [getattr(result, "memory", result).content for result in results]


class Command:
    """`salience` in a subprocess. It must succeed unless `check=False`."""

    def __init__(self, **env):
        self.env = env

    def __call__(self, *args, input="", cwd=None, check=True, **env):
        process = subprocess.run(
            [sys.executable, "-m", "salience", *map(str, args)],
            input=input,
            cwd=cwd,
            env=os.environ | self.env | env,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert "Traceback" not in process.stderr, process.stderr
        assert not check or process.returncode == 0, process.stderr
        return process

    def run_json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def run_failing(self, *args, **options):
        """Return the one line that a failing command prints."""
        process = self(*args, check=False, **options)
        assert process.returncode != 0
        assert process.stdout == ""
        [line] = process.stderr.splitlines()
        return line
