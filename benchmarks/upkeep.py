"""The time, peak memory and write-lock wait of the operations that cover a whole store.

Each job runs once, in its own process, on the store that `library.py` builds. Meanwhile this
process repeatedly acquires the write lock, as an agent would.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import library
from corpus import load_corpus, print_table

import salience
from salience.agents.diagnostics import run_diagnostics
from salience.factory import StoreConfig
from salience.storage.sqlite.connection import connect
from salience.upkeep import backups, encryption

JOBS = (
    "status",
    "stats",
    "doctor",
    "verify",
    "backup",
    "export",
    "forget one",
    "compact",
    "forget a hundredth",
    "forget a third",
    "compact after that",
    "restore",
    "encrypt or rekey",
    "forget all",
    "import the export",
    "import it again",
)


def run_job(job, path, passphrase):
    """Run `job`, and return its wall seconds, CPU seconds and the process's peak megabytes."""
    backup_path = path.with_name("backup.db")
    export_path = path.with_name("export.jsonl")
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    if job == "restore":
        backups.restore(path, backup_path, passphrase=passphrase).unlink()
    elif job == "encrypt or rekey":
        # Convert the backup, since a conversion needs exclusive access to its file.
        if passphrase:
            encryption.rekey(backup_path, passphrase, "another")
        else:
            encryption.encrypt(backup_path, "another")
    elif job == "doctor":
        run_diagnostics(StoreConfig(str(path)), path.parent)
    else:
        with salience.open(path, passphrase=passphrase, embedder=None) as store:
            operations = {
                "status": store.get_status,
                "stats": store.get_stats,
                "verify": store.verify,
                "backup": lambda: store.backup(backup_path),
                "export": lambda: store.export_to(export_path),
                "forget one": lambda: store.forget(store.query(limit=1)[0].id),
                "compact": store.compact,
                "forget a hundredth": lambda: store.forget_where(type="decision"),
                "forget a third": lambda: store.forget_where(type="episodic"),
                "compact after that": store.compact,
                "forget all": lambda: store.forget_where(everything=True),
                "import the export": lambda: store.import_from(export_path),
                "import it again": lambda: store.import_from(export_path),
            }
            operations[job]()
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return time.perf_counter() - wall_start, time.process_time() - cpu_start, peak_kb // 1024


def measure_max_lock_wait(path, passphrase, future):
    """Return the longest time to acquire the write lock, in seconds, until `future` is done."""
    max_wait = 0.0
    with closing(connect(path, passphrase)) as connection:
        connection.deadline = float("inf")
        while not future.done():
            start = time.perf_counter()
            connection.fetch_rows("BEGIN IMMEDIATE; COMMIT")
            max_wait = max(max_wait, time.perf_counter() - start)
            time.sleep(0.02)
    return max_wait


def measure_jobs(path, passphrase, jobs):
    spawn_context = multiprocessing.get_context("spawn")
    for job in jobs:
        with ProcessPoolExecutor(1, spawn_context) as pool:
            future = pool.submit(run_job, job, path, passphrase)
            lock_wait = ""
            if job != "encrypt or rekey":
                lock_wait = measure_max_lock_wait(path, passphrase, future)
            yield job, *future.result(), lock_wait


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="the directory that contains short-texts.txt.xz")
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--encrypted", action="store_true")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS, metavar="JOB")
    parser.add_argument("--store", help="a store from `library.py --keep`, which is copied")
    options = parser.parse_args()
    passphrase = library.PASSPHRASE if options.encrypted else None
    if passphrase:
        os.environ["SALIENCE_PASSPHRASE"] = passphrase
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "memory.db")
        if options.store:
            shutil.copy2(options.store, path)
        with salience.open(path, passphrase=passphrase) as store:
            if not options.store:
                corpus = load_corpus(options.data, min(options.size, library.CORPUS_SIZE))
                library.populate_store(store, options.size, *corpus)
            size = len(store)
        header = f"At {size:,}", "Seconds", "CPU s", "Peak MB", "Lock wait, s"
        print_table(header, measure_jobs(path, passphrase, options.jobs))


if __name__ == "__main__":
    main()
