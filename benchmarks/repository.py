"""Time the repository commands, and count the questions that recall answers.

    python benchmarks/repository.py DATA CLONES [--only NAME] [--synthetic COMMITS ...]

DATA/git/NAME.questions.tsv lists questions, each with the commits of CLONES/NAME that answer it.
Times cover the whole process, which runs on a temporary clone and store. A synthetic repository
has one file per 10 commits, and one TODO, one decision and one branch per 100.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from corpus import compile_bytecode, format_samples, print_table, time_calls

import salience

AUTHOR_OPTIONS = ("-c", "user.name=Bench", "-c", "user.email=bench@example.com")
CONTEXT_ARGS = ("context", "--no-track")
PULLED_COMMIT_COUNT = 1000
NOTE_COUNT = 100

Row = tuple[str, object]


def run_git(clone: Path, *args: str, input: str | None = None) -> str:
    """Run git in `clone` with `args` and `input`, and return its output."""
    command = ["git", *AUTHOR_OPTIONS, *args]
    return subprocess.check_output(command, cwd=clone, input=input, text=True).strip()


def time_command(clone: Path, *args: str) -> float:
    """Run salience in `clone` with `args`, and return the elapsed milliseconds."""
    command = [sys.executable, "-P", "-m", "salience", *args, "--store", f"{clone}.db"]
    [elapsed_ms] = time_calls(
        lambda _: subprocess.run(command, cwd=clone, capture_output=True, check=True), [0]
    )
    return elapsed_ms


def open_store(clone: Path) -> salience.Store:
    """Open the store of `clone`."""
    return salience.open(f"{clone}.db", directory=clone)


def generate_commit(index: int, file_count: int) -> tuple[str, str, str]:
    """Return the message of synthetic commit `index`, and the path and text that it writes."""
    if index % 100 == 0:
        manifest = json.dumps({"dependencies": {f"lib{index}": "1.0"}})
        return f"Switch to lib{index}", "package.json", manifest
    file_index = index * 7 % file_count
    comment = f"# TODO: simplify part {file_index}\n" if file_index % 10 == 5 else ""
    code = f"{comment}def part_{file_index}():\n    return {index}\n"
    message = f"Handle case {index} in part {file_index}"
    if index % 1000 == 1 and index > 1:
        message = f'Revert "Switch to lib{index - 1}"'
    return message, f"src/p{file_index % 20}/q{file_index // 400}/m{file_index}.py", code


def add_synthetic_commits(clone: Path, indexes: range, file_count: int) -> None:
    """Add a synthetic commit for each of `indexes` to the current branch of `clone`."""
    branch = run_git(clone, "symbolic-ref", "HEAD")
    script = []
    if run_git(clone, "for-each-ref", branch):
        script.append(f"reset {branch}\nfrom {branch}^0\n")
    for index in indexes:
        message, path, text = generate_commit(index, file_count)
        script.append(
            f"commit {branch}\ncommitter A <a@example.com> {1_500_000_000 + index * 3600} +0000\n"
            f"data {len(message)}\n{message}\nM 644 inline {path}\ndata {len(text)}\n{text}\n"
        )
        if index % 100 == 50:
            script.append(
                f"commit refs/heads/topic{index}\n"
                f"committer A <a@example.com> {1_500_000_001 + index * 3600} +0000\n"
                f"data 5\nTopic\nfrom {branch}\nM 644 inline topic{index}.py\ndata 0\n\n"
            )
    run_git(clone, "fast-import", "--quiet", input="".join(script))
    run_git(clone, "reset", "-q", "--hard")


def add_commit(clone: Path, value: int) -> None:
    """Commit a one-line change to `clone` that sets a constant to `value`."""
    (clone / "bench.py").write_text(f"LIMIT = {value}\n")
    run_git(clone, "add", "bench.py")
    run_git(clone, "commit", "-qm", f"Raise the limit to {value}")


def count_answered_questions(clone: Path, questions_path: Path) -> str:
    """Return how many questions in `questions_path` have a relevant commit in the top five hits."""
    with questions_path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    answered_count = 0
    with open_store(clone) as store:
        for row in rows:
            hits = store.recall(row["question"], k=5, track=False)
            relevant_commits = row["shas"].split(",")
            answered_count += any(hit.memory.tags["git_commit"] in relevant_commits for hit in hits)
    return f"{answered_count} of {len(rows)}"


def measure_incremental_sync(clone: Path, round_count: int) -> Iterator[Row]:
    """Time `context` at an unchanged HEAD, and after one commit, `round_count` times each."""
    unchanged_times = []
    changed_times = []
    for index in range(round_count):
        add_commit(clone, index)
        changed_times.append(time_command(clone, *CONTEXT_ARGS))
        unchanged_times.append(time_command(clone, *CONTEXT_ARGS))
    yield "`context`, ms", format_samples(unchanged_times)
    yield "`context` after one commit, ms", format_samples(changed_times)
    with open_store(clone) as store:
        refresh_times = time_calls(lambda _: store._scope.get_view(), range(500))
    yield "Detecting an unchanged HEAD, ms", statistics.median(refresh_times)


def measure_read_commands(clone: Path) -> Iterator[Row]:
    """Time the read commands in `clone`, with notes that cite the code of the previous commit."""
    source_paths = run_git(clone, "ls-files", "*.py", "*.js", "*.rs").split("\n")
    with open_store(clone) as store:
        store.remember_many(
            {
                "content": f"`part_{index}` in {source_paths[index % len(source_paths)]} is slow",
                "type": "note",
            }
            for index in range(NOTE_COUNT)
        )
    add_commit(clone, -1)
    time_command(clone, *CONTEXT_ARGS)
    path = source_paths[len(source_paths) // 2]
    for command in (
        "sync",
        "why PATH",
        "context --file PATH",
        "decisions",
        "stale",
        "debt list",
        "conventions",
        "generate agents-md",
    ):
        args = [path if arg == "PATH" else arg for arg in command.split()]
        yield f"`{command}`, ms", statistics.median(time_command(clone, *args) for _ in range(3))


def measure_head_changes(clone: Path, file_count: int) -> Iterator[Row]:
    """Time `context` in `clone` after a checkout and after a pull."""
    default_branch = run_git(clone, "branch", "--show-current")
    commit_count = int(run_git(clone, "rev-list", "--count", "HEAD"))
    run_git(clone, "checkout", "-qb", "bench", "HEAD~20")
    add_commit(clone, -2)
    yield "`context` on a new branch, ms", time_command(clone, *CONTEXT_ARGS)
    run_git(clone, "checkout", "-q", default_branch)
    yield "`context` back on the default branch, ms", time_command(clone, *CONTEXT_ARGS)
    add_commit(clone, -3)
    yield (
        "`context` after a commit, with an unmerged branch, ms",
        time_command(clone, *CONTEXT_ARGS),
    )
    commits = run_git(clone, "rev-list", "--first-parent", "HEAD").split()
    run_git(clone, "checkout", "-q", commits[len(commits) // 2])
    yield "`context` at the midpoint of the history, ms", time_command(clone, *CONTEXT_ARGS)
    time_command(clone, "sync")
    yield "`context` at the midpoint, after `sync`, ms", time_command(clone, *CONTEXT_ARGS)
    run_git(clone, "checkout", "-q", default_branch)
    time_command(clone, "sync")
    add_synthetic_commits(
        clone, range(commit_count, commit_count + PULLED_COMMIT_COUNT), file_count
    )
    elapsed_ms = time_command(clone, *CONTEXT_ARGS)
    yield f"`context` after a pull of {PULLED_COMMIT_COUNT:,}, ms", elapsed_ms
    yield "`sync` of the remaining commits, ms", time_command(clone, "sync")


def measure_repository(
    clone: Path, questions_path: Path | None, file_count: int, round_count: int
) -> Iterator[Row]:
    """Yield every measurement for `clone`."""
    yield "Commits", f"{int(run_git(clone, 'rev-list', '--count', 'HEAD')):,}"
    yield "`init`, s", time_command(clone, "init") / 1000
    answered = count_answered_questions(clone, questions_path) if questions_path else ""
    yield "Questions answered", answered
    yield from measure_incremental_sync(clone, round_count)
    yield from measure_read_commands(clone)
    yield from measure_head_changes(clone, file_count)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the evaluation data directory")
    parser.add_argument("clones", type=Path, help="the directory of cloned repositories")
    parser.add_argument("--only", default="*", help="the name of one repository")
    parser.add_argument("--rounds", type=int, default=15, help="the number of incremental syncs")
    parser.add_argument("--synthetic", type=int, nargs="*", default=[], metavar="COMMITS")
    args = parser.parse_args()
    columns = {}
    compile_bytecode()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_DATA_HOME"] = directory
        for questions_path in sorted(args.data.glob(f"git/{args.only}.questions.tsv")):
            name = questions_path.name.partition(".")[0]
            run_git(Path(directory), "clone", "-q", str((args.clones / name).resolve()))
            clone = Path(directory, name)
            columns[name] = dict(measure_repository(clone, questions_path, 100, args.rounds))
        for commit_count in args.synthetic:
            name = f"synthetic-{commit_count}"
            file_count = max(commit_count // 10, 1)
            run_git(Path(directory), "init", "-q", "-b", "main", name)
            clone = Path(directory, name)
            add_synthetic_commits(clone, range(commit_count), file_count)
            columns[name] = dict(measure_repository(clone, None, file_count, args.rounds))
    labels = next(iter(columns.values()), {})
    rows = [[label, *(column[label] for column in columns.values())] for label in labels]
    print_table(("Operation", *columns), rows)


if __name__ == "__main__":
    main()
