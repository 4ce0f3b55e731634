"""Build real git repositories for tests, independent of the user's git configuration."""

import os
import subprocess
from pathlib import Path

from salience.git.command import Git


class Repo:
    """A repository on branch `main`. Each commit is dated an hour after its predecessor."""

    def __init__(self, path, *, create=True):
        self.path = Path(path)
        self.clock = 1_700_000_000
        if create:
            self.path.mkdir(parents=True, exist_ok=True)
            self.run_git("init", "-q", "-b", "main")

    @property
    def git(self):
        return Git(self.path)

    def run_git(self, *args, input=None):
        """Run git with `args` and the bytes `input`, and return its stripped output."""
        self.clock += 1
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_EDITOR": "true"}
        for role in ("AUTHOR", "COMMITTER"):
            env[f"GIT_{role}_NAME"] = "Test"
            env[f"GIT_{role}_EMAIL"] = "test@example.com"
            env[f"GIT_{role}_DATE"] = f"{self.clock} +0000"
        result = subprocess.run(
            ["git", *args], cwd=self.path, env=env, input=input, capture_output=True, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.decode(errors="replace").strip()

    def write_files(self, files):
        """Write `files`, a mapping of path to text or bytes. None deletes the file."""
        for name, content in files.items():
            path = self.path / name
            if content is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, message, files=None, *options):
        """Write `files`, commit all changes with `message` and `options`, and return the hash."""
        self.write_files(files or {})
        self.clock += 3600
        self.run_git("add", "-A")
        message_bytes = message.encode() if isinstance(message, str) else message
        self.run_git(
            "commit", "--allow-empty", "--allow-empty-message", "-F-", *options, input=message_bytes
        )
        return self.get_head()

    def get_head(self):
        return self.run_git("rev-parse", "HEAD")

    def clone(self, path, *options):
        """Clone to `path` through a URL, so that `options` such as `--depth` take effect."""
        self.run_git("clone", "-q", *options, self.path.as_uri(), str(path))
        clone = Repo(path, create=False)
        clone.clock = self.clock
        return clone
