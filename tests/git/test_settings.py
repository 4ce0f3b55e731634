"""Tests of `.salience.toml`."""

import subprocess
import sys

import pytest

from salience.errors import InvalidInput
from salience.git.settings import Settings, load_settings, parse_settings

SETTINGS_TOML = """\
ignore = ["legacy/", "*.sql", "!keep.sql", "./build", "docs/**/*.py"]
budget = 900

[weights]
beta = 0
half_life_days = 30
"""


@pytest.mark.parametrize(
    "data", [SETTINGS_TOML.encode(), SETTINGS_TOML.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_load_settings_accepts_crlf_and_bom(tmp_path, data):
    (tmp_path / ".salience.toml").write_bytes(data)
    settings = load_settings(tmp_path)
    assert settings.budget == 900
    assert settings.weights == {"beta": 0, "half_life_secs": 30 * 86_400}


def test_ignore_patterns_use_gitignore_syntax():
    settings = parse_settings(SETTINGS_TOML.encode())
    ignored = ["legacy/a.py", "src/legacy/a.py", "db/a.sql", "build/a.js", "docs/a/b/c.py"]
    included = ["legacy.py", "db/keep.sql", "src/build/a.js", "docs/a.md"]
    assert [path for path in ignored + included if settings.is_ignored(path)] == ignored


def test_missing_file_returns_defaults_without_importing_parsers(tmp_path):
    assert load_settings(tmp_path) == Settings()
    code = (
        "import sys, pathlib; from salience.git.settings import load_settings;"
        "assert not load_settings(pathlib.Path()).is_ignored('a.py');"
        "assert not {'tomllib', 'pathspec'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'command = "make"', "unknown key 'command'.*committed and untrusted"),
        (b'[store]\npath = "a.db"', "unknown key 'store'"),
        (b"[weights]\nalpha = 2", "unknown key 'weights.alpha'"),
        (b"weights = 1", "must be a table"),
        (b"budget = 10000000", "from 100 to 100000, not 10000000"),
        (b"budget = 500.5", "an integer"),
        (b"[weights]\nbeta = true", "weights.beta must be a number"),
        (b"[weights]\ngamma = nan", "not nan"),
        (b"[weights]\nhalf_life_days = 0", "half_life_days"),
        (b'ignore = "legacy/"', "list of patterns"),
        (b'ignore = ["*a*a*a*a*a*b"]', "wildcards"),
        (b'ignore = ["!"]', "invalid pattern"),
        (b"budget = ", "valid TOML"),
        ("budget = 900".encode("utf-16"), "UTF-8"),
        pytest.param(b"a = " + b"[" * 20_000, "valid TOML", id="deep"),
        pytest.param(b"#" * 70_000, "larger than 64 KB", id="large"),
    ],
)
def test_invalid_settings_raise_error_naming_the_cause(data, message):
    with pytest.raises(InvalidInput, match=rf"^\.salience\.toml: .*{message}"):
        parse_settings(data)


def test_load_settings_rejects_symlink_outside_repository(tmp_path):
    (tmp_path / "other.toml").write_text("budget = 900")
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/.salience.toml").symlink_to("../other.toml")
    with pytest.raises(InvalidInput, match="inside the repository"):
        load_settings(tmp_path / "repo")
