"""The PostgreSQL tables, and the statements on them.

Every write is one statement, so a process that stops halfway holds no row lock.
"""

from __future__ import annotations

from typing import Any, Final

from psycopg import Connection, NotSupportedError

FORMAT: Final = 1
CHANNEL: Final = "antiphon"

_SETUP_LOCK: Final = int.from_bytes(b"antiphon")

# Names are indexed by their hashes, because an index row holds under 3 KB.
_TABLES: Final = f"""
CREATE TABLE antiphon_format AS SELECT {FORMAT} AS version;
CREATE SEQUENCE antiphon_fences;
CREATE TABLE antiphon_sessions (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id bytea NOT NULL UNIQUE,
    username bytea NOT NULL,
    cwd bytea NOT NULL,
    updated_at float8 NOT NULL,
    owner bigint,
    fence bigint NOT NULL DEFAULT nextval('antiphon_fences'),
    position bigint NOT NULL DEFAULT 0,
    compacted bigint NOT NULL DEFAULT 0,
    record bytea NOT NULL
);
CREATE INDEX ON antiphon_sessions (updated_at, id);
CREATE INDEX ON antiphon_sessions (sha256(username), updated_at, id);
CREATE INDEX ON antiphon_sessions (sha256(cwd), updated_at, id);
CREATE INDEX ON antiphon_sessions (sha256(username), sha256(cwd), updated_at, id);
CREATE TABLE antiphon_entries (
    session bigint REFERENCES antiphon_sessions ON DELETE CASCADE,
    position bigint,
    body bytea NOT NULL,
    PRIMARY KEY (session, position)
);
ALTER TABLE antiphon_entries ALTER body SET STORAGE EXTERNAL;  -- too short-lived to compress
CREATE TABLE antiphon_parts (
    session bigint REFERENCES antiphon_sessions ON DELETE CASCADE,
    name_hash bytea,
    name bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (session, name_hash)
);
CREATE TABLE antiphon_letters (
    session bigint REFERENCES antiphon_sessions ON DELETE CASCADE,
    number bigint GENERATED ALWAYS AS IDENTITY,
    body bytea NOT NULL,
    PRIMARY KEY (session, number)
);
"""


def prepare(connection: Connection[Any]) -> None:
    """Create the tables unless another server has, and refuse a newer format."""
    connection.execute(f"SELECT pg_advisory_lock({_SETUP_LOCK})")
    if connection.execute("SELECT WHERE to_regclass('antiphon_format') IS NULL").rowcount:
        connection.execute(_TABLES)
    connection.execute(f"SELECT pg_advisory_unlock({_SETUP_LOCK})")
    for (version,) in connection.execute(f"SELECT * FROM antiphon_format WHERE version > {FORMAT}"):
        raise NotSupportedError(
            f"it has format {version} and this version reads up to {FORMAT}; upgrade Antiphon"
        )


# `log` wakes a session's followers, and `mail` wakes its owner.
_WAKE_LOG: Final = f"pg_notify('{CHANNEL}', %(log)s)"
_WAKE_MAIL: Final = f"pg_notify('{CHANNEL}', %(mail)s)"
_HELD: Final = "id = %(id)s AND owner = %(me)s AND fence = %(fence)s"

RECORDS: Final = "SELECT id, username, cwd, record FROM antiphon_sessions"

CREATE: Final = """
INSERT INTO antiphon_sessions (id, username, cwd, updated_at, record, owner)
VALUES (%(id)s, %(user)s, %(cwd)s, %(updated_at)s, %(record)s, %(me)s)
ON CONFLICT DO NOTHING RETURNING fence, position
"""

# A living owner holds the advisory lock of its number. Finding a session busy writes nothing.
CLAIM: Final = f"""
WITH taken AS (
    UPDATE antiphon_sessions SET owner = %(me)s, fence = DEFAULT
    WHERE id = %(id)s AND CASE
        WHEN owner IS NULL THEN true
        WHEN owner = %(me)s THEN fence <> %(fence)s
        ELSE pg_try_advisory_xact_lock_shared(owner)
    END
    RETURNING fence, position, {_WAKE_MAIL}
)
SELECT coalesce(taken.fence, seen.fence), taken.position
FROM antiphon_sessions seen LEFT JOIN taken ON true WHERE id = %(id)s
"""

RELEASE: Final = "UPDATE antiphon_sessions SET owner = NULL WHERE id = %(id)s AND owner = %(me)s"

APPEND: Final = f"""
WITH held AS (
    UPDATE antiphon_sessions SET
        position = position + 1,
        username = coalesce(%(user)s, username),
        cwd = coalesce(%(cwd)s, cwd),
        updated_at = coalesce(%(updated_at)s, updated_at),
        record = coalesce(%(record)s, record)
    WHERE {_HELD} AND position = %(position)s
    RETURNING key, position
)
INSERT INTO antiphon_entries SELECT key, position, %(body)s FROM held RETURNING {_WAKE_LOG}
"""

WAS_APPENDED: Final = f"""
SELECT true FROM antiphon_sessions s JOIN antiphon_entries e ON session = key
WHERE {_HELD} AND s.position = %(position)s + 1 AND e.position = s.position AND body = %(body)s
"""

COMPACT: Final = f"""
WITH held AS (
    UPDATE antiphon_sessions SET compacted = position
    WHERE {_HELD} AND position = %(position)s
    RETURNING key
), dropped AS (
    DELETE FROM antiphon_entries WHERE session = (SELECT key FROM held)
), written AS (
    INSERT INTO antiphon_parts
    SELECT key, sha256(name), name, body
    FROM held, unnest(%(names)b::bytea[], %(bodies)b::bytea[]) AS part (name, body)
    ON CONFLICT (session, name_hash) DO UPDATE SET body = excluded.body
)
SELECT true FROM held
"""

DELETE: Final = f"DELETE FROM antiphon_sessions WHERE {_HELD} RETURNING {_WAKE_LOG}, {_WAKE_MAIL}"

# One statement, for one snapshot: the session's row, its entries by position, and its parts.
READ: Final = """
WITH found AS (SELECT key, position, compacted FROM antiphon_sessions WHERE id = %(id)s)
SELECT position, compacted, NULL::bytea, NULL::bytea FROM found
UNION ALL
SELECT position, NULL, NULL, body FROM antiphon_entries
WHERE session = (SELECT key FROM found) AND position > %(after)s
UNION ALL
SELECT NULL, NULL, name, body FROM antiphon_parts
WHERE session = (SELECT key FROM found WHERE %(after)s = 0 OR %(after)s < compacted)
ORDER BY 2, 1
"""

POST: Final = f"""
INSERT INTO antiphon_letters (session, body)
SELECT key, %(body)s FROM antiphon_sessions WHERE id = %(id)s FOR KEY SHARE
RETURNING {_WAKE_MAIL}
"""

LETTERS: Final = f"""
SELECT number, body FROM antiphon_sessions LEFT JOIN antiphon_letters ON session = key
WHERE {_HELD} ORDER BY number
"""

TAKE_LETTERS: Final = f"""
WITH held AS (
    SELECT key FROM antiphon_sessions WHERE {_HELD} FOR SHARE
), taken AS (
    DELETE FROM antiphon_letters
    WHERE session = (SELECT key FROM held) AND number = ANY(%(numbers)s)
)
SELECT true FROM held
"""
