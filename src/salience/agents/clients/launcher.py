"""The command that starts Salience, as an argument vector or as a shell command line."""

import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import PureWindowsPath

Launcher = Sequence[str]
"""The program and arguments that precede a Salience subcommand."""

PORTABLE_LAUNCHER: Launcher = ("salience",)
# -P prevents a directory named `salience` in the user's project from shadowing this package.
_MODULE_ARGUMENTS = ["-P", "-m", "salience"]


def get_installed_launcher() -> Launcher:
    """Return a launcher for this installation that does not depend on the client's PATH.

    Symlinks are not resolved, because a virtual environment's Python links to one outside it.
    """
    script = shutil.which("salience", path=sysconfig.get_path("scripts"))
    # On Windows, `which` also searches the current directory, and returns a relative path there.
    if script and not script.startswith("."):
        return [script]
    return [sys.executable, *_MODULE_ARGUMENTS]


def is_replaceable(launcher: Launcher) -> bool:
    """Return whether setup may overwrite `launcher`. A working wrapper such as `uv run` is kept."""
    program, *arguments = launcher
    is_script = not arguments and PureWindowsPath(program).stem == "salience"
    return is_script or arguments == _MODULE_ARGUMENTS or is_program_missing(program)


def is_program_missing(program: str) -> bool:
    """Return whether `program` is known not to exist. Only the client can expand a variable."""
    return not program.startswith(("$", "~")) and not shutil.which(program)


def quote_launcher(launcher: Launcher, *, powershell: bool) -> str:
    """Quote `launcher` for a shell. `powershell` selects PowerShell syntax, on Windows only."""
    if sys.platform != "win32":
        return shlex.join(launcher)
    program, *arguments = launcher
    program = PureWindowsPath(program).as_posix()
    if powershell and re.search(r"[^\w:/.-]", program):
        return " ".join(["& '" + program.replace("'", "''") + "'", *arguments])
    return shlex.join([program, *arguments])


def parse_launcher(command_line: str) -> Launcher:
    """Split `command_line` into arguments. This is the inverse of `quote_launcher`."""
    if command_line.startswith("& "):
        command_line = command_line[2:].replace("''", "'\"'\"'")
    return shlex.split(command_line)
