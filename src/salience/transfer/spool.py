"""A queue of validated records whose memory use does not depend on its length."""

import pickle
import zlib
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from salience.transfer.records import ImportRecord

BATCH_SIZE = 1024
_MAX_BATCH_CHARS = 8 << 20
_MAX_BUFFERED_BYTES = 16 << 20


class RecordSpool:
    """Holds records in compressed batches, which overflow to an anonymous temporary file.

    Unless `may_use_disk`, they stay in memory: the file would not be encrypted.
    """

    def __init__(self, *, may_use_disk: bool) -> None:
        max_size = _MAX_BUFFERED_BYTES if may_use_disk else 0  # 0 means no limit
        self._file = SpooledTemporaryFile(max_size)  # noqa: SIM115 - `close` closes it
        self._batch_sizes: list[int] = []
        self._last_batch: list[ImportRecord] = []
        self._last_batch_chars = 0

    @property
    def has_multiple_batches(self) -> bool:
        return len(self._batch_sizes) + bool(self._last_batch) > 1

    def append(self, record: ImportRecord) -> None:
        if len(self._last_batch) >= BATCH_SIZE or self._last_batch_chars >= _MAX_BATCH_CHARS:
            self.flush()
        self._last_batch.append(record)
        self._last_batch_chars += len(record.memory.content)

    def flush(self) -> None:
        """Serialize the last batch too, so that each iteration yields new copies of all records."""
        if self._last_batch:
            data = zlib.compress(pickle.dumps(self._last_batch), level=1)
            self._batch_sizes.append(self._file.write(data))
            self._last_batch = []
            self._last_batch_chars = 0

    def __iter__(self) -> Iterator[list[ImportRecord]]:
        """Yield the batches in order. Call it only after the last `append`."""
        self._file.seek(0)
        for size in self._batch_sizes:
            yield pickle.loads(zlib.decompress(self._file.read(size)))
        if self._last_batch:
            yield self._last_batch

    def close(self) -> None:
        self._file.close()
