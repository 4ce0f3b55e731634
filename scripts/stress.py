"""Stress-test unencrypted and encrypted stores for data loss, corruption and leftover data.

Prints one line for each scenario and stops at the first failure. Requires fork().
With `--postgres`, the scenarios for a server run on a temporary cluster instead.
"""

import argparse
import itertools
import json
import logging
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import threading
import time
import warnings
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

import salience
from salience.upkeep import backups, encryption

FORK_CONTEXT = multiprocessing.get_context("fork")
NOBODY_UID = 65534
BATCH_SIZE = 8
KILLS_PER_STORE = 20


def embed_texts(texts):
    """Return pseudo-random vectors, so that no time is spent in a model."""
    return [np.random.default_rng(zlib.crc32(text.encode())).standard_normal(128) for text in texts]


def open_store(path, passphrase):
    return salience.open(path, passphrase=passphrase, embedder=embed_texts)


def generate_text(label, rng):
    """Return a text that starts with `label`. Most are short, and some exceed a page."""
    return f"{label} " + "lorem ipsum " * rng.choices([2, 30, 500], [12, 7, 1])[0]


def list_labels(store):
    return [memory.content.split()[0] for memory in store.query(all=True)]


def populate_store(path, passphrase, rng, count=200):
    """Write `count` memories, and return their contents by id."""
    with open_store(path, passphrase) as store:
        store.remember_many({"content": generate_text(f"item{n}x", rng)} for n in range(count))
        return {memory.id: memory.content for memory in store.query()}


def read_directory_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


def assert_verifies(store):
    result = store.verify()
    assert result.ok, result.problems


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, FORK_CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


# Concurrent processes


def check_concurrency(path, passphrase, rng, options):
    jobs = [(path, passphrase, n, rng.random(), options.seconds) for n in range(options.processes)]
    with ProcessPoolExecutor(options.processes, FORK_CONTEXT) as pool:
        results = list(pool.map(_open_and_run_writer, *zip(*jobs, strict=True)))
    label_lists, forgotten_counts, max_latencies = zip(*results, strict=True)
    expected_labels = [label for labels in label_lists for label in labels]
    with open_store(path, passphrase) as store:
        assert sorted(list_labels(store)) == sorted(expected_labels)
        assert_verifies(store)
    forgotten_count = sum(forgotten_counts)
    write_count = len(expected_labels) + forgotten_count
    return (
        f"{options.processes} processes, {write_count:,} writes each read back, "
        f"{forgotten_count} forgotten, none lost; the longest write took {max(max_latencies):.1f} s"
    )


def _open_and_run_writer(path, passphrase, *arguments):
    with open_store(path, passphrase) as store:
        return _run_writer(store, *arguments)


def _run_writer(store, process_index, seed, seconds):
    rng = random.Random(seed)
    labels = []
    forgotten_count = 0
    max_latency = 0.0
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or not labels:
        label = f"p{process_index}n{len(labels) + forgotten_count}x"
        start = time.monotonic()
        memory = store.remember(generate_text(label, rng))
        max_latency = max(max_latency, time.monotonic() - start)
        hits = store.recall(label, k=1, mode="keyword")
        assert [hit.memory.id for hit in hits] == [memory.id]
        if rng.random() < 0.005:
            forgotten_count += store.forget(memory.id)
        else:
            labels.append(label)
    return labels, forgotten_count, max_latency


def check_forked_workers(location, passphrase, rng, options):
    """Fork workers from a process that is using the store, and close it there while they run.

    Each worker has its own namespace, and exits without closing the store.
    """
    store = open_store(location, passphrase)
    results = FORK_CONTEXT.SimpleQueue()
    forks_done = threading.Event()

    def run_worker(index, seed):
        try:
            labels, _, _ = _run_writer(
                store.scope(namespace=str(index)), index, seed, options.seconds
            )
            results.put((index, labels))
        except BaseException:
            results.put((index, None))
            raise

    def write_in_parent():
        labels = []
        while not forks_done.is_set():
            labels.append(store.remember(f"parent{len(labels)}x").content)
            assert store.recall(labels[-1])
        return labels

    store.scope(namespace="warm-up").remember("Loads the modules")
    workers = [
        FORK_CONTEXT.Process(target=run_worker, args=(index, rng.random()))
        for index in range(options.processes)
    ]
    with ThreadPoolExecutor(1) as executor:
        parent_labels = executor.submit(write_in_parent)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads
            for worker in workers:
                worker.start()
        forks_done.set()
    store.close()
    expected_labels = dict(results.get() for _ in workers) | {"default": parent_labels.result()}
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    with open_store(location, passphrase) as store:
        for namespace, labels in expected_labels.items():
            assert sorted(list_labels(store.scope(namespace=str(namespace)))) == sorted(labels)
        assert_verifies(store)
    write_count = sum(map(len, expected_labels.values()))
    return f"{len(workers)} workers, {write_count:,} writes, none lost or in another namespace"


# SIGKILL


class CrashTester:
    """Kills jobs on one store, and checks the store against the steps that they acknowledged."""

    def __init__(self, path, passphrase, rng):
        self.path = path
        self.rng = rng
        self.initial_passphrase = passphrase
        self.conversion_count = 0
        self.acknowledged_batches = set()
        self.initial_ids = set(populate_store(path, passphrase, rng, 60))

    def get_passphrase(self, conversion_count):
        """Return the passphrase after `conversion_count` conversions.

        An encrypted store is rekeyed. An unencrypted one is alternately encrypted and decrypted.
        """
        is_decrypted = self.initial_passphrase is None and conversion_count % 2 == 0
        if conversion_count == 0 or is_decrypted:
            return self.initial_passphrase
        return f"passphrase {conversion_count}"

    def open_store(self):
        return open_store(self.path, self.get_passphrase(self.conversion_count))

    def generate_batch(self, name):
        return [{"content": generate_text(f"{name}-{n}", self.rng)} for n in range(BATCH_SIZE)]

    def run_write_step(self, store, name):
        store.remember_many(self.generate_batch(name))

    def run_import_step(self, store, name):
        store.import_from(json.dumps(self.generate_batch(name)).encode(), format="json")

    def run_compact_step(self, store, name):
        expired = {"content": f"expired {name}", "created_at": "2020-01-01", "ttl": "1d"}
        store.remember_many([expired, *self.generate_batch(name)])
        store.compact()

    def run_forget_step(self, store, name):
        batch = [{"content": f"deleted {name}."}, *self.generate_batch(name)]
        store.forget(store.remember_many(batch)[0].id)

    def run_convert_step(self, step):
        old_passphrase = self.get_passphrase(self.conversion_count + step)
        new_passphrase = self.get_passphrase(self.conversion_count + step + 1)
        if old_passphrase is None:
            encryption.encrypt(self.path, new_passphrase)
        elif new_passphrase is None:
            encryption.decrypt(self.path, old_passphrase)
        else:
            encryption.rekey(self.path, old_passphrase, new_passphrase)

    def run_job(self, job, round_index, pipe_fd):
        """Repeat the step of `job` forever, and write one byte to `pipe_fd` after each."""
        store = None if job == "convert" else self.open_store()
        os.write(pipe_fd, b"!")
        for step in itertools.count():
            if store is None:
                self.run_convert_step(step)
            else:
                getattr(self, f"run_{job}_step")(store, f"batch{round_index}.{step}")
            os.write(pipe_fd, b".")

    def kill_job(self, job, round_index):
        """Run `job` in a subprocess, kill it, and return the number of acknowledged steps."""
        read_fd, write_fd = os.pipe()
        process = FORK_CONTEXT.Process(target=self.run_job, args=(job, round_index, write_fd))
        process.start()
        os.close(write_fd)
        with os.fdopen(read_fd, "rb", buffering=0) as pipe:
            pipe.read(1)
            start = time.monotonic()
            first_ack = pipe.read(1)
            # Scaled by the first step's duration, kills cover the whole next step on any machine.
            time.sleep(self.rng.uniform(0, 1.2) * (time.monotonic() - start))
            process.kill()
            process.join()
            assert process.exitcode == -signal.SIGKILL, f"{job} exited before SIGKILL"
            return len(first_ack + pipe.read())

    def check_batches(self, store):
        assert self.initial_ids <= {memory.id for memory in store.query()}
        sizes = Counter(label.split("-")[0] for label in list_labels(store) if "-" in label)
        assert self.acknowledged_batches <= set(sizes), "an acknowledged write is lost"
        assert set(sizes.values()) <= {BATCH_SIZE}, "a batch is partial"
        assert_verifies(store)

    def check_store(self, job, round_index, step_count):
        names = {f"batch{round_index}.{step}" for step in range(step_count)}
        if job == "convert":
            self.conversion_count += step_count
        else:
            self.acknowledged_batches |= names
        try:
            store = self.open_store()
        except salience.PassphraseError:
            assert job == "convert"
            self.conversion_count += 1  # completed, but killed before the acknowledgement
            store = self.open_store()
        with store:
            self.check_batches(store)
        data = read_directory_bytes(self.path)
        assert list(self.path.parent.iterdir()) == [self.path], "a temporary file remains"
        assert self.get_passphrase(self.conversion_count) is None or b"lorem" not in data
        assert job != "forget" or not any(f"deleted {name}.".encode() in data for name in names)


def check_crashes(path, passphrase, rng, options):
    jobs = ("write", "import", "convert", "compact", "forget")
    acknowledged_count = 0
    for round_index in range(options.kills):
        if round_index % KILLS_PER_STORE == 0:
            tester = CrashTester(path.parent / str(round_index) / path.name, passphrase, rng)
        job = jobs[round_index % len(jobs)]
        step_count = tester.kill_job(job, round_index)
        tester.check_store(job, round_index, step_count)
        acknowledged_count += step_count
    return (
        f"{options.kills} kills, {acknowledged_count:,} acknowledged steps kept, no partial batch"
    )


def check_server_crashes(cluster, rng, options):
    """Crash PostgreSQL during a job, and check through the store that stayed open."""
    jobs = ("write", "import", "compact", "forget")
    acknowledged_count = 0
    for first_round in range(0, options.kills, KILLS_PER_STORE):
        tester = CrashTester(cluster.create_database(), None, rng)
        with tester.open_store() as store:
            for round_index in range(
                first_round, min(first_round + KILLS_PER_STORE, options.kills)
            ):
                job = jobs[round_index % len(jobs)]
                acknowledged_count += _crash_server_during_job(
                    cluster, tester, store, job, round_index
                )
                tester.check_batches(store)
    return (
        f"{options.kills} crashes, {acknowledged_count:,} acknowledged steps kept, no partial batch"
    )


def _crash_server_during_job(cluster, tester, store, job, round_index):
    """Return the number of steps of `job` that were acknowledged before the crash."""

    def run_step(step):
        name = f"batch{round_index}.{step}"
        getattr(tester, f"run_{job}_step")(store, name)
        tester.acknowledged_batches.add(name)

    def run_until_error():
        step = 1
        with suppress(salience.StoreError):
            while True:
                run_step(step)
                step += 1
        return step

    start = time.monotonic()
    run_step(0)
    delay = tester.rng.uniform(0, 1.2) * (time.monotonic() - start)
    [(process_id,)] = cluster.execute_sql(
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'salience' "
        "ORDER BY state_change DESC LIMIT 1"
    )
    with ThreadPoolExecutor(1) as executor:
        step_count = executor.submit(run_until_error)
        time.sleep(delay)
        os.kill(process_id, signal.SIGKILL)  # the server then aborts all its processes
        cluster.stop()
    cluster.start()
    return step_count.result()


def run_postgres_scenarios(options):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.helpers.postgres import Cluster

    cluster = Cluster(options.postgres)
    try:
        cluster.start()
        rng = random.Random(options.seed)
        summary = check_forked_workers(cluster.create_database(), None, rng, options)
        print(f"forked, postgres: {summary}", flush=True)
        print(f"kills, postgres: {check_server_crashes(cluster, rng, options)}", flush=True)
    finally:
        cluster.remove()


# Disk and file faults


def check_full_disk(path, passphrase, rng, options):
    with tempfile.TemporaryDirectory(dir=options.small_disk) as directory:
        path = Path(directory, path.name)
        initial_contents = populate_store(path, passphrase, rng, 50)
        padding_path = path.with_name("padding")
        padding_size = shutil.disk_usage(directory).free // 2 if options.small_disk else 0
        padding_path.write_bytes(bytes(padding_size))
        batch_count, errors = run_in_subprocess(
            _fill_disk, path, passphrase, not options.small_disk
        )
        padding_path.unlink()
        with open_store(path, passphrase) as store:
            assert len(store) == len(initial_contents) + batch_count * BATCH_SIZE
            assert_verifies(store)
            store.remember("Disk space is available again")
        assert list(path.parent.iterdir()) == [path]
    assert len(errors) == 3 and all("full" in error for error in errors), errors
    cause = "a full disk" if options.small_disk else "a limit on file size"
    return f"{cause} stopped a write, a backup and a conversion with a clear error; nothing lost"


def _fill_disk(path, passphrase, use_rlimit):
    errors = []

    def limit_file_size(size):
        if use_rlimit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    def capture_error(function, *arguments):
        try:
            function(*arguments)
        except salience.StoreError as error:
            errors.append(str(error))

    batch_count = -1
    limit_file_size(1 << 20)
    with open_store(path, passphrase) as store:
        while not errors:
            batch_count += 1
            batch = [
                {"content": f"{batch_count} {n} {os.urandom(2000).hex()}"}
                for n in range(BATCH_SIZE)
            ]
            capture_error(store.remember_many, batch)
        assert store.recall("item1x", mode="keyword")
        limit_file_size(1 << 17)
        capture_error(store.backup, path.with_name("backup.db"))
    if passphrase:
        capture_error(encryption.rekey, path, passphrase, "another")
    else:
        capture_error(encryption.encrypt, path, "another")
    return batch_count, errors


def check_read_only(path, passphrase, rng, options):
    contents = populate_store(path, passphrase, rng)
    # Trigger the lazy imports now, because an unprivileged subprocess may not be able to.
    with open_store(path, passphrase) as store:
        store.recall("item1x")
        store.context()
    path.as_uri()
    data = path.read_bytes()
    path.chmod(0o444)
    for mode in 0o555, 0o777:
        path.parent.chmod(mode)
        count, error = run_in_subprocess(_read_unprivileged, path, passphrase)
        assert count == len(contents) and "read-only" in error, error
        assert read_directory_bytes(path) == data
    return "reads succeed and writes fail, in a read-only directory and in a writable one"


def _read_unprivileged(path, passphrase):
    if os.getuid() == 0:
        os.setuid(NOBODY_UID)
    with open_store(path, passphrase) as store:
        assert store.recall("item7x", mode="keyword")[0].memory.content.startswith("item7x")
        try:
            store.remember("Not allowed")
        except salience.StoreError as error:
            return len(store), str(error)
    return 0, "the write succeeded"


def check_truncation(path, passphrase, rng, options):
    populate_store(path, passphrase, rng)
    data = path.read_bytes()
    sizes = [1, 20, 100, 4096, len(data) - 4096, len(data) - 1]
    sizes += [rng.randrange(1, len(data)) for _ in range(options.damages // 10)]
    for size in sizes:
        path.write_bytes(data[:size])
        try:
            open_store(path, passphrase).close()
        except salience.StoreError as error:
            assert re.search("corrupt|not a Salience store", str(error)), error
        else:
            raise AssertionError(f"a store truncated to {size} bytes opened without an error")
        assert read_directory_bytes(path) == data[:size]
    return f"{len(sizes)} truncations reported, and no file modified"


def check_bit_flips(path, passphrase, rng, options):
    if passphrase is None:
        return None
    contents = populate_store(path, passphrase, rng)
    with open_store(path, passphrase) as store:
        store.compact()  # removes the free pages, in which a bit flip would be harmless
    data = path.read_bytes()
    for iteration in range(options.damages):
        offset = rng.randrange(32 if iteration % 10 == 0 else len(data))
        corrupt_data = bytearray(data)
        corrupt_data[offset] ^= 1 << rng.randrange(8)
        path.write_bytes(corrupt_data)
        with suppress(salience.StoreError), open_store(path, passphrase) as store:
            with suppress(salience.StoreCorrupt):
                assert {memory.id: memory.content for memory in store.query()} == contents
            assert not store.verify().ok, f"verify missed a bit flip at offset {offset}"
    return f"{options.damages} bit flips reported, none returned as data"


# Secure deletion


def check_secure_delete(path, passphrase, rng, options):
    secret = "ghp_" + rng.randbytes(18).hex()
    with open_store(path, passphrase) as store:
        memories = store.remember_many(
            {"content": generate_text(f"mark{n}x", rng), "key": f"{rng.random()}mark{n}x"}
            for n in range(options.memories)
        )
        store.remember(f"Use {secret}", tags={"a": secret}, metadata={"b": [secret]})
        for n in rng.sample(range(len(memories)), len(memories) // 5):
            store.update(memories[n].id, content=generate_text(f"mark{n}x edited", rng))
        backup_path = path.parent.with_suffix(".backup")
        store.backup(backup_path)
        backups.restore(path, backup_path, passphrase=passphrase)
        deleted_indices = rng.sample(range(len(memories)), len(memories) * 2 // 3)
        for batch in np.array_split(deleted_indices, 4):
            store.forget(*(memories[n].id for n in batch))
        # Closing the files in this process would release the store's locks.
        data = run_in_subprocess(read_directory_bytes, path)
        assert_verifies(store)
    indices_on_disk = {int(n) for n in re.findall(rb"mark(\d+)x", data)}
    remaining_indices = set(range(len(memories))) - set(deleted_indices)
    assert indices_on_disk == (set() if passphrase else remaining_indices)
    assert secret.encode() not in data
    assert passphrase is None or b"lorem" not in data
    summary = f"no data on disk from {len(deleted_indices):,} forgotten memories or from a secret"
    return f"{summary}, and no plaintext" if passphrase else summary


SCENARIOS = {
    "crowd": check_concurrency,
    "forked": check_forked_workers,
    "kills": check_crashes,
    "full_disk": check_full_disk,
    "read_only": check_read_only,
    "truncated": check_truncation,
    "flipped_bits": check_bit_flips,
    "traces": check_secure_delete,
}
FULL_SIZES = {"processes": 16, "seconds": 60, "kills": 500, "damages": 200, "memories": 3000}
QUICK_SIZES = {"processes": 4, "seconds": 1, "kills": 5, "damages": 6, "memories": 150}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use the test suite's small sizes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=list(SCENARIOS))
    parser.add_argument("--small-disk", help="a directory on a disk of a few MB, which is filled")
    parser.add_argument("--postgres", help="the directory that scripts/postgres.sh prints")
    for name, size in FULL_SIZES.items():
        parser.add_argument(f"--{name}", type=int, help=f"default: {size}")
    parser.set_defaults(**QUICK_SIZES if parser.parse_args().quick else FULL_SIZES)
    options = parser.parse_args()
    os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    for name in "SALIENCE_PASSPHRASE", "SALIENCE_KEY_FILE":
        os.environ.pop(name, None)
    logging.getLogger("salience").setLevel(logging.ERROR)
    if options.postgres:
        run_postgres_scenarios(options)
        return
    for name, passphrase in itertools.product(SCENARIOS, (None, "correct horse")):
        if options.only and name not in options.only:
            continue
        with tempfile.TemporaryDirectory() as directory:
            Path(directory).chmod(0o755)
            path = Path(directory, "store", "memory.db")
            summary = SCENARIOS[name](path, passphrase, random.Random(options.seed), options)
            if summary:
                print(f"{name}, {'encrypted' if passphrase else 'plain'}: {summary}", flush=True)


if __name__ == "__main__":
    main()
