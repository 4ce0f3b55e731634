"""The schema. `MIGRATIONS` is append-only, and a store's version is the number applied."""

from salience.errors import StoreError
from salience.storage.checksums import fill_checksums
from salience.storage.postgres.connection import Connection

_ADVISORY_LOCK_KEY = 0x53616C69  # "Sali"


def _build_statistics_removal(table: str, columns_by_type: dict[str, str]) -> str:
    """Return SQL that deletes and disables the statistics of `table`'s `columns_by_type`.

    Setting a column's type is the only way for a table's owner to delete its statistics.
    """
    actions = (
        f"ALTER {column} TYPE {sql_type}, ALTER {column} SET STATISTICS 0"
        for sql_type, columns in columns_by_type.items()
        for column in columns.split()
    )
    return f"ALTER TABLE {table} {', '.join(actions)};"


_TEXT = 'text COLLATE "C"'
# The planner's statistics retain samples of deleted values, so only keys and flags have any.
_STATISTICS_REMOVAL_SQL = "".join(
    _build_statistics_removal(table, columns_by_type)
    for table, columns_by_type in {
        "spaces": {_TEXT: "name", "text": "model weights calibration nonces"},
        "memories": {
            _TEXT: "type anchor agent id module key session author branch basis",
            "bigint": "created_at updated_at edited_at expires_at fingerprint checksum",
            "double precision": "importance",
        },
        "events": {_TEXT: "memory_id successor_id anchor", "bigint": "happened_at checksum"},
        "records": {_TEXT: "name", "text": "value", "bigint": "checksum"},
        "links": {_TEXT: "older_id newer_id", "bigint": "checksum"},
        "traits": {"bigint": "session author"},
        "sketches": {"bigint": "created_at", "double precision": "importance"},
    }.items()
)

MIGRATIONS = (
    """
    CREATE TABLE format (version integer NOT NULL);
    INSERT INTO format VALUES (0);

    CREATE TABLE spaces (
        number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name text COLLATE "C" NOT NULL,
        size bigint NOT NULL DEFAULT 0,
        version bigint NOT NULL DEFAULT 0,
        generation bigint NOT NULL DEFAULT 0,
        model text,
        dimensions integer,
        encoding text,
        weights text,
        EXCLUDE USING hash (name WITH =)  -- unique, and of any length
    );

    -- Times are microseconds since the epoch. The columns that scans read come first.
    CREATE TABLE memories (
        seq bigint PRIMARY KEY,
        created_at bigint NOT NULL,
        importance double precision NOT NULL,
        access_count bigint NOT NULL,
        retrieve_count bigint NOT NULL,
        has_events smallint NOT NULL DEFAULT 0,
        has_commit smallint NOT NULL,
        shared smallint NOT NULL,
        pinned smallint NOT NULL,
        embedded smallint NOT NULL,
        passages integer NOT NULL,
        expires_at bigint,
        type text COLLATE "C" NOT NULL,
        role text COLLATE "C" NOT NULL,
        anchor text COLLATE "C",
        agent text COLLATE "C",
        version bigint,
        updated_at bigint,
        edited_at bigint,
        id text COLLATE "C" NOT NULL,
        fingerprint bigint,
        module text COLLATE "C",
        key text COLLATE "C",
        session text COLLATE "C",
        author text COLLATE "C",
        branch text COLLATE "C",
        basis text COLLATE "C",
        files text,
        tags text,
        metadata text,
        content text NOT NULL
    ) WITH (fillfactor = 95);
    -- The planner's statistics would retain samples of deleted text.
    ALTER TABLE memories ALTER content SET STATISTICS 0, ALTER metadata SET STATISTICS 0,
        ALTER tags SET STATISTICS 0, ALTER files SET STATISTICS 0;
    -- Lookups use `+seq`, so that no plan can scan the whole namespace by its primary key.
    CREATE INDEX memories_id ON memories (id, (+seq));
    CREATE INDEX memories_fingerprint ON memories (fingerprint, (+seq))
        WHERE fingerprint IS NOT NULL;
    CREATE INDEX memories_type ON memories (type, seq);
    CREATE INDEX memories_key ON memories (key, seq) WHERE key IS NOT NULL;
    CREATE INDEX memories_session ON memories (session, seq) WHERE session IS NOT NULL;
    CREATE INDEX memories_anchor ON memories (anchor, seq) WHERE anchor IS NOT NULL;
    CREATE INDEX memories_kept ON memories (seq)
        WHERE type <> 'commit' AND type <> 'episodic' AND type <> 'working';
    CREATE INDEX memories_pinned ON memories (seq) WHERE pinned = 1;
    CREATE INDEX memories_unembedded ON memories (seq) WHERE embedded = 0;

    CREATE TABLE labels (
        base bigint NOT NULL,
        label bigint NOT NULL,
        slot bigint NOT NULL,
        PRIMARY KEY (base, label, slot)
    );
    ALTER TABLE labels ALTER label SET STATISTICS 0;

    CREATE TABLE events (
        position bigint GENERATED ALWAYS AS IDENTITY,
        base bigint NOT NULL,
        memory_id text COLLATE "C" NOT NULL,
        kind text COLLATE "C" NOT NULL,
        happened_at bigint NOT NULL,
        successor_id text COLLATE "C",
        anchor text COLLATE "C",
        reason text,
        PRIMARY KEY (base, memory_id, happened_at, position)
    );
    ALTER TABLE events ALTER reason SET STATISTICS 0;
    CREATE INDEX events_successor ON events (base, successor_id) WHERE successor_id IS NOT NULL;

    CREATE TABLE records (
        base bigint NOT NULL,
        kind text COLLATE "C" NOT NULL,
        name text COLLATE "C" NOT NULL,
        value text NOT NULL,
        PRIMARY KEY (base, kind, name)
    );

    -- The search index. `seq` is a memory's primary key, except in `postings`.
    CREATE TABLE totals (seq bigint PRIMARY KEY, memories bigint NOT NULL, length bigint NOT NULL);

    CREATE TABLE traits (
        seq bigint PRIMARY KEY,
        base bigint NOT NULL,
        session bigint NOT NULL,
        author bigint NOT NULL,
        previous bigint,
        length integer NOT NULL,
        flags integer NOT NULL
    );
    CREATE INDEX traits_author ON traits (base, author) WHERE author > 0;
    CREATE INDEX traits_previous ON traits (previous) WHERE previous IS NOT NULL;

    -- One row for each term in each block of slots that starts at `seq`.
    CREATE TABLE postings (
        seq bigint NOT NULL,
        term bigint NOT NULL,
        packed bytea NOT NULL,
        PRIMARY KEY (seq, term)
    );
    ALTER TABLE postings ALTER packed SET STORAGE EXTERNAL, ALTER packed SET STATISTICS 0,
        ALTER term SET STATISTICS 0;

    -- No dimension count is declared, since it differs between namespaces.
    CREATE TABLE vectors (
        seq bigint NOT NULL,
        passage integer NOT NULL,
        vector halfvec NOT NULL,
        PRIMARY KEY (seq, passage)
    );
    ALTER TABLE vectors ALTER vector SET STORAGE MAIN, ALTER vector SET STATISTICS 0;

    -- The binary index: each vector's sign bits and its memory's boost inputs, in narrow rows.
    CREATE TABLE sketches (
        seq bigint NOT NULL,
        version bigint NOT NULL,
        created_at bigint NOT NULL,
        importance double precision NOT NULL,
        access_count real NOT NULL,
        passage integer NOT NULL,
        signs bit varying NOT NULL,
        PRIMARY KEY (seq, passage)
    );
    ALTER TABLE sketches ALTER signs SET STORAGE PLAIN, ALTER signs SET STATISTICS 0;
    CREATE INDEX sketches_version ON sketches (version);

    CREATE FUNCTION reweigh() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE salience.sketches SET version = NEW.version, created_at = NEW.created_at,
            importance = NEW.importance, access_count = NEW.access_count WHERE seq = NEW.seq;
        RETURN NULL;
    END $$;
    CREATE TRIGGER reweigh AFTER UPDATE ON memories FOR EACH ROW WHEN (
        (OLD.created_at, OLD.importance, OLD.access_count)
        <> (NEW.created_at, NEW.importance, NEW.access_count)
    ) EXECUTE FUNCTION reweigh();
    """,
    f"""
    ALTER TABLE spaces ADD analyzer_version integer NOT NULL DEFAULT 1,
        ADD chunker_version integer NOT NULL DEFAULT 1,
        ADD calibration text,
        ADD model_source text,
        ADD nonces text NOT NULL DEFAULT '',
        ADD parent bigint;
    CREATE INDEX spaces_parent ON spaces (parent) WHERE parent IS NOT NULL;
    -- Salience 0.1 checks the format only when it opens a store, and writes no nonce.
    CREATE FUNCTION reject_format_1_writer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        RAISE 'the store has a newer format. Upgrade Salience and restart it';
    END $$;

    -- Format 1 also flagged edited memories that have no events.
    UPDATE memories SET has_events = 0 WHERE has_events = 1 AND NOT EXISTS (
        SELECT 1 FROM events WHERE base = seq >> 40 << 40 AND memory_id = id
    );
    ALTER TABLE memories ADD checksum bigint NOT NULL DEFAULT 0;
    ALTER TABLE events ADD checksum bigint NOT NULL DEFAULT 0;
    ALTER TABLE records ADD checksum bigint NOT NULL DEFAULT 0;

    ALTER TABLE totals ADD passages bigint NOT NULL DEFAULT 0;
    UPDATE totals SET passages = (SELECT coalesce(sum(passages), 0) FROM memories
        WHERE seq >= totals.seq AND seq < totals.seq + (1::bigint << 40));

    CREATE TABLE erased (digest text COLLATE "C" PRIMARY KEY);

    CREATE TABLE links (
        base bigint NOT NULL,
        older_id text COLLATE "C" NOT NULL,
        newer_id text COLLATE "C" NOT NULL,
        kind text COLLATE "C" NOT NULL,
        confidence double precision NOT NULL,
        state text COLLATE "C" NOT NULL,
        checksum bigint NOT NULL,
        PRIMARY KEY (base, older_id, newer_id, kind)
    );
    CREATE INDEX links_newer ON links (base, newer_id);

    -- Roles that share the store get the same privileges on the new tables.
    DO $$ DECLARE item record; BEGIN
        FOR item IN SELECT privilege_type, grantee FROM pg_class, aclexplode(relacl)
            WHERE oid = 'events'::regclass
        LOOP
            EXECUTE format('GRANT %s ON erased, links TO %s', item.privilege_type,
                CASE item.grantee WHEN 0 THEN 'PUBLIC' ELSE item.grantee::regrole::text END);
        END LOOP;
    END $$;

    -- The type of a column cannot be set while a trigger's condition reads it.
    DROP TRIGGER reweigh ON memories;
    {_STATISTICS_REMOVAL_SQL}
    CREATE TRIGGER reweigh AFTER UPDATE ON memories FOR EACH ROW WHEN (
        (OLD.created_at, OLD.importance, OLD.access_count)
        <> (NEW.created_at, NEW.importance, NEW.access_count)
    ) EXECUTE FUNCTION reweigh();
    CREATE TRIGGER reject_format_1_writer BEFORE UPDATE OF size, version ON spaces FOR EACH ROW
        WHEN (NEW.nonces = OLD.nonces) EXECUTE FUNCTION reject_format_1_writer();
    """,
)


def get_search_path(connection: Connection) -> str | None:
    """Return the schemas of the tables and of pgvector, or None if pgvector is not enabled."""
    sql = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    rows = connection.fetch_rows(sql)
    return f"salience, {rows[0][0]}" if rows else None


def is_schema_current(connection: Connection, location: str) -> bool:
    """Return whether the schema at `location` is up to date. Raise `StoreError` if it is newer."""
    return _read_schema_version(connection, location) == len(MIGRATIONS)


def apply_migrations(connection: Connection, location: str) -> None:
    """Create or upgrade the schema at `location`. An advisory lock serializes concurrent calls."""
    connection.execute_script(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK_KEY})")
    [(encoding, has_schema, has_pgvector)] = connection.fetch_rows(
        """SELECT current_setting('server_encoding'),
        EXISTS (SELECT FROM pg_namespace WHERE nspname = 'salience'),
        EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector'
            AND string_to_array(coalesce(installed_version, default_version), '.')::int[]
                >= '{0,7}')"""
    )
    if encoding != "UTF8":
        raise StoreError(
            f"The database at {location} has the encoding {encoding}. Create a database in UTF8."
        )
    if not has_pgvector:
        raise StoreError(f"The server at {location} requires pgvector 0.7 or later. Install it.")
    if not has_schema:
        connection.execute_script("CREATE SCHEMA salience")
    if get_search_path(connection) is None:
        connection.execute_script("CREATE EXTENSION vector SCHEMA public")
    connection.execute_script(f"SET LOCAL search_path = {get_search_path(connection)}")
    version = _read_schema_version(connection, location)
    if 0 < version < len(MIGRATIONS):
        # Wait for the transactions in progress. Later writers then read the new version.
        connection.execute_script("LOCK TABLE format, spaces")
    for migration in MIGRATIONS[version:]:
        connection.execute_script(f"{migration}; UPDATE format SET version = version + 1")
    if version == 1:
        fill_checksums(connection)


def require_current_schema(connection: Connection, location: str) -> None:
    """Raise `StoreError` if the schema at `location` was upgraded or restored since it was opened.

    The read also blocks any upgrade until the transaction of `connection` ends.
    """
    version = _read_format_table(connection, location)
    if version < len(MIGRATIONS):
        raise StoreError(
            f"The store at {location} was restored to schema version {version} while it was open. "
            "Reopen it."
        )


def _read_schema_version(connection: Connection, location: str) -> int:
    format_table_sql = (
        "SELECT FROM pg_tables WHERE schemaname = 'salience' AND tablename = 'format'"
    )
    if not connection.fetch_rows(f"SELECT EXISTS ({format_table_sql})")[0][0]:
        return 0
    return _read_format_table(connection, location)


def _read_format_table(connection: Connection, location: str) -> int:
    version: int = connection.fetch_rows("SELECT version FROM salience.format")[0][0]
    if version > len(MIGRATIONS):
        raise StoreError(
            f"The store at {location} has schema version {version}, but this release supports "
            f"versions up to {len(MIGRATIONS)}. Upgrade Salience."
        )
    return version
