"""False positives and speed of redaction: `python benchmarks/redaction.py DATA`.

The texts are commit subjects, so every text that changes is counted as a false positive.
"""

import argparse
import statistics
import time
from pathlib import Path

from corpus import read_short_texts

from salience.utils.redaction import redact_text

# Each is repeated to fill the input: near matches that cause quadratic regex backtracking.
REPEATED_UNITS = [
    *("a", "a b ", "token=", "password", "password: ", 'password="', "password=a.", "password "),
    *("password is ", "x://a:", "x://a:b@", "eyJ", "eyJaaaaaaaaaaaaaaaaaaaa-", "sk-", "bearer "),
    *("-----BEGIN " + "PRIVATE KEY-----", "curl -u a", "token=a1b2c3d4 ", "authorization:"),
    *("pw:", "token**="),
]
LONG_VALUE_UNITS = ["a", "a.", "a1", "a_", "aB", "/a", ".", "<", "1-", "password ", " "]


def time_redaction(text: str) -> float:
    start = time.process_time()
    redact_text(text)
    return time.process_time() - start


def build_long_inputs(size: int) -> dict[str, str]:
    inputs = {unit: unit * (size // len(unit)) for unit in REPEATED_UNITS}
    for unit in LONG_VALUE_UNITS:
        value = unit * (size // len(unit))
        for template in ("password={}~", 'password="{}~"', "token: {}~", "password {}~"):
            inputs[template.format(unit + "…")] = template.format(value)
    return inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains short-texts.txt.xz")
    texts = read_short_texts(parser.parse_args().data)

    results = ((text, redact_text(text)[0]) for text in texts)
    false_positives = [(text, redacted) for text, redacted in results if redacted != text]
    print(f"false positives: {len(false_positives)} of {len(texts):,}")
    for text, redacted in false_positives:
        print(f"  {text}\n  {redacted}")

    start = time.process_time()
    for text in texts:
        redact_text(text)
    mean_secs = (time.process_time() - start) / len(texts)
    mean_length = statistics.mean(map(len, texts))
    print(f"short text: {mean_secs * 1e6:.1f} µs on average ({mean_length:.0f} characters)")

    small_secs = {name: time_redaction(text) for name, text in build_long_inputs(2**16).items()}
    large_inputs = build_long_inputs(2**20)
    for name in sorted(small_secs, key=small_secs.__getitem__)[-3:]:
        large_secs = time_redaction(large_inputs[name])
        print(f"{name!r}: {small_secs[name]:.3f} s for 64 KiB, {large_secs:.2f} s for 1 MiB")


if __name__ == "__main__":
    main()
