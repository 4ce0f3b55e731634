"""The file format. Migrations are append-only: a store's version is the number applied to it."""

from salience.storage.checksums import fill_checksums
from salience.storage.dialect import Connection

APPLICATION_ID = 0x53616C69  # "Sali"

# Part of format 1; see `quality_index`. A query must use the same expression as the index.
_IRREGULAR_SQL = "has_events OR NOT shared OR expires_at NOT NULL OR edited_at NOT NULL"
TIER_SQL = f"""CASE
    WHEN type = 'commit' OR type = 'episodic' OR type = 'working'
        THEN -1 - ({_IRREGULAR_SQL})
    WHEN {_IRREGULAR_SQL} OR anchor NOT NULL OR type = 'checkpoint' THEN 0
    ELSE 1 + min(retrieve_count, 5) + 6 * has_commit + 12 * (role = 'user') + 24 * (role = 'system')
END"""
# The predicate of a partial index. A query must contain it, to use that index.
MINED_FINDING_SQL = "role = 'system' AND has_commit = 1 AND type <> 'commit'"
_COUNT_KEY_SQL = "base, type, role, has_commit, used, shared, agent, branch, embedded"


def build_count_key_sql(row: str) -> str:
    """Return the key of `row_counts` for `row`: the name of a row of `memories`, such as NEW."""
    return f"""{row}.seq >> 40 << 40, {row}.type, {row}.role, {row}.has_commit,
        {row}.access_count + {row}.retrieve_count > 0, {row}.shared, coalesce({row}.agent, ''),
        coalesce({row}.branch, ''), {row}.embedded"""


_OLD_KEY_SQL = build_count_key_sql("OLD")
_NEW_KEY_SQL = build_count_key_sql("NEW")
_INCREMENT_COUNT_SQL = f"""INSERT INTO row_counts VALUES ({_NEW_KEY_SQL}, 1)
    ON CONFLICT DO UPDATE SET row_count = row_count + 1"""
_DECREMENT_COUNT_SQL = f"""
    DELETE FROM row_counts WHERE ({_COUNT_KEY_SQL}) = ({_OLD_KEY_SQL}) AND row_count = 1;
    UPDATE row_counts SET row_count = row_count - 1 WHERE ({_COUNT_KEY_SQL}) = ({_OLD_KEY_SQL})"""

MIGRATIONS = (
    f"""
    CREATE TABLE spaces (
        number INTEGER PRIMARY KEY,
        name TEXT NOT NULL UNIQUE,
        size INTEGER NOT NULL DEFAULT 0,
        version INTEGER NOT NULL DEFAULT 0,
        generation INTEGER NOT NULL DEFAULT 0,
        model TEXT,
        dimensions INTEGER,
        encoding TEXT,
        weights TEXT
    ) STRICT;

    -- Times are microseconds since the epoch. The columns that scans read come first.
    CREATE TABLE memories (
        seq INTEGER PRIMARY KEY,
        has_events INTEGER NOT NULL DEFAULT 0,
        expires_at INTEGER,
        type TEXT NOT NULL,
        role TEXT NOT NULL,
        has_commit INTEGER NOT NULL,
        retrieve_count INTEGER NOT NULL,
        created_at INTEGER NOT NULL,
        importance REAL NOT NULL,
        anchor TEXT,
        shared INTEGER NOT NULL,
        agent TEXT,
        passages INTEGER NOT NULL,
        embedded INTEGER NOT NULL,
        access_count INTEGER NOT NULL,
        version INTEGER,
        pinned INTEGER NOT NULL,
        updated_at INTEGER,
        edited_at INTEGER,
        id TEXT NOT NULL,
        fingerprint INTEGER,
        module TEXT,
        key TEXT,
        session TEXT,
        author TEXT,
        branch TEXT,
        basis TEXT,
        files TEXT,
        tags TEXT,
        metadata TEXT,
        content TEXT NOT NULL
    ) STRICT;
    CREATE INDEX memories_id ON memories (id);
    CREATE INDEX memories_tier ON memories (seq >> 40, {TIER_SQL}, created_at, importance);
    CREATE INDEX memories_type ON memories (type);
    CREATE INDEX memories_fingerprint ON memories (fingerprint) WHERE fingerprint IS NOT NULL;
    CREATE INDEX memories_key ON memories (key) WHERE key IS NOT NULL;
    CREATE INDEX memories_session ON memories (session) WHERE session IS NOT NULL;
    CREATE INDEX memories_anchor ON memories (anchor) WHERE anchor IS NOT NULL;
    CREATE INDEX memories_version ON memories (version, importance, access_count)
        WHERE version IS NOT NULL;
    CREATE INDEX memories_expiry ON memories (expires_at) WHERE expires_at IS NOT NULL;
    CREATE INDEX memories_pinned ON memories (pinned) WHERE pinned = 1;
    CREATE INDEX memories_unembedded ON memories (embedded) WHERE embedded = 0;

    CREATE TABLE labels (
        base INTEGER NOT NULL,
        label INTEGER NOT NULL,
        slot INTEGER NOT NULL,
        PRIMARY KEY (base, label, slot)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE events (
        position INTEGER PRIMARY KEY,
        base INTEGER NOT NULL,
        memory_id TEXT NOT NULL,
        kind TEXT NOT NULL,
        happened_at INTEGER NOT NULL,
        successor_id TEXT,
        anchor TEXT,
        reason TEXT
    ) STRICT;
    CREATE INDEX events_memory ON events (base, memory_id, happened_at);
    CREATE INDEX events_successor ON events (base, successor_id);

    CREATE TABLE records (
        base INTEGER NOT NULL,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        PRIMARY KEY (base, kind, name)
    ) STRICT, WITHOUT ROWID;

    -- The search index: each block covers `size` slots from `seq`.
    CREATE TABLE blocks (
        seq INTEGER PRIMARY KEY,
        size INTEGER NOT NULL,
        version INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        slots BLOB NOT NULL,
        postings BLOB NOT NULL,
        vectors BLOB NOT NULL
    ) STRICT;
    CREATE INDEX blocks_version ON blocks (version);
    """,
    f"""
    ALTER TABLE spaces ADD analyzer_version INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE spaces ADD chunker_version INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE spaces ADD calibration TEXT;
    ALTER TABLE spaces ADD model_source TEXT;
    ALTER TABLE spaces ADD nonces TEXT NOT NULL DEFAULT '';
    ALTER TABLE spaces ADD parent INTEGER;
    CREATE INDEX spaces_parent ON spaces (parent) WHERE parent IS NOT NULL;
    UPDATE spaces SET nonces = '';  -- rewrites each row at its new width, which `salvage` expects
    -- Salience 0.1 checks the format only when it opens a store, and writes no nonce.
    CREATE TRIGGER reject_format_1_writer BEFORE UPDATE OF size, version ON spaces
    WHEN NEW.nonces = OLD.nonces BEGIN
        SELECT RAISE(ABORT, 'the store has a newer format. Upgrade Salience and restart it');
    END;

    -- Format 1 also flagged edited memories that have no events.
    UPDATE memories SET has_events = 0 WHERE has_events = 1 AND NOT EXISTS (
        SELECT 1 FROM events WHERE base = seq >> 40 << 40 AND memory_id = id
    );
    ALTER TABLE memories ADD checksum INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE events ADD checksum INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE records ADD checksum INTEGER NOT NULL DEFAULT 0;

    CREATE INDEX memories_importance ON memories (seq >> 40, {TIER_SQL}, importance, created_at)
        WHERE {TIER_SQL} > 0;
    CREATE INDEX memories_mined ON memories (seq >> 40, type) WHERE {MINED_FINDING_SQL};

    CREATE TABLE row_counts (
        base INTEGER NOT NULL,
        type TEXT NOT NULL,
        role TEXT NOT NULL,
        has_commit INTEGER NOT NULL,
        used INTEGER NOT NULL,
        shared INTEGER NOT NULL,
        agent TEXT NOT NULL,
        branch TEXT NOT NULL,
        embedded INTEGER NOT NULL,
        row_count INTEGER NOT NULL,
        PRIMARY KEY ({_COUNT_KEY_SQL})
    ) STRICT, WITHOUT ROWID;
    INSERT INTO row_counts SELECT {build_count_key_sql("memories")}, count(*) FROM memories
        GROUP BY {build_count_key_sql("memories")};
    CREATE TRIGGER count_insert AFTER INSERT ON memories BEGIN {_INCREMENT_COUNT_SQL}; END;
    CREATE TRIGGER count_delete AFTER DELETE ON memories BEGIN {_DECREMENT_COUNT_SQL}; END;
    CREATE TRIGGER count_update AFTER UPDATE ON memories WHEN ({_OLD_KEY_SQL}) <> ({_NEW_KEY_SQL})
    BEGIN {_DECREMENT_COUNT_SQL}; {_INCREMENT_COUNT_SQL}; END;
    CREATE TRIGGER delete_counts AFTER DELETE ON spaces BEGIN
        DELETE FROM row_counts WHERE base = OLD.number << 40;
    END;

    CREATE TABLE erased (digest TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

    CREATE TABLE links (
        base INTEGER NOT NULL,
        older_id TEXT NOT NULL,
        newer_id TEXT NOT NULL,
        kind TEXT NOT NULL,
        confidence REAL NOT NULL,
        state TEXT NOT NULL,
        checksum INTEGER NOT NULL,
        PRIMARY KEY (base, older_id, newer_id, kind)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX links_newer ON links (base, newer_id);

    -- Derived from `blocks`, so that a new process reads a small part of a large index.
    CREATE TABLE block_summaries (
        seq INTEGER PRIMARY KEY,
        checksum INTEGER NOT NULL,
        vector_checksums BLOB NOT NULL,
        sketch BLOB NOT NULL
    ) STRICT;
    CREATE TABLE term_buckets (
        seq INTEGER PRIMARY KEY,
        checksum INTEGER NOT NULL,
        postings BLOB NOT NULL
    ) STRICT;
    """,
)


def upgrade_schema(connection: Connection, version: int) -> None:
    """Upgrade the schema and rows from format `version`, in the transaction of `connection`."""
    for migration in MIGRATIONS[version:]:
        connection.fetch_rows(migration)
    if version == 1:
        fill_checksums(connection)
    connection.fetch_rows(
        f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {len(MIGRATIONS)}"
    )
