"""The history store's format: one SQLite file, whose `user_version` is the format's version.

Placements and events are stored as their public JSON, beside the few columns that queries need.
Triggers keep `shapes` counted, so that metrics cost the same however much is stored.
"""

import sqlite3

from numafit.errors import DamagedStore, StoreFromNewerVersion

# Entry n takes a store from version n to n + 1. Never edit one that has been released.
MIGRATIONS = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;

    CREATE TABLE groups (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        namespace TEXT NOT NULL, workload TEXT NOT NULL, container TEXT NOT NULL,
        size INTEGER NOT NULL,
        placed REAL NOT NULL,  -- when it last had a new placement
        UNIQUE (namespace, workload, container, size));
    CREATE INDEX groups_by_time ON groups (placed);

    CREATE TABLE shapes (
        group_id INTEGER NOT NULL, shape TEXT NOT NULL,
        aligned INTEGER NOT NULL,  -- -1 where unknown
        count INTEGER NOT NULL,
        PRIMARY KEY (group_id, shape, aligned)) WITHOUT ROWID;

    CREATE TABLE placements (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL UNIQUE,  -- pod UID, container and CPUs
        group_id INTEGER NOT NULL, shape TEXT NOT NULL, aligned INTEGER NOT NULL,
        started REAL NOT NULL, ended REAL,
        document BLOB NOT NULL);
    CREATE INDEX placements_by_group ON placements (group_id, ended, started);
    CREATE INDEX placements_by_end ON placements (ended);

    CREATE TABLE events (
        id INTEGER PRIMARY KEY, placement_id INTEGER, time REAL NOT NULL, document BLOB NOT NULL);
    CREATE INDEX events_by_placement ON events (placement_id, time);

    CREATE TRIGGER placement_added AFTER INSERT ON placements BEGIN
        INSERT INTO shapes VALUES (new.group_id, new.shape, new.aligned, 1)
            ON CONFLICT (group_id, shape, aligned) DO UPDATE SET count = count + 1;
    END;
    CREATE TRIGGER placement_removed AFTER DELETE ON placements BEGIN
        UPDATE shapes SET count = count - 1
            WHERE (group_id, shape, aligned) = (old.group_id, old.shape, old.aligned);
        DELETE FROM shapes WHERE group_id = old.group_id AND count = 0;
        DELETE FROM groups WHERE id = old.group_id
            AND NOT EXISTS (SELECT 1 FROM shapes WHERE group_id = old.group_id);
        DELETE FROM events WHERE placement_id = old.id;
    END;
    CREATE TRIGGER event_removed AFTER DELETE ON events
        WHEN old.id > (SELECT value FROM facts WHERE name = 'pushed') BEGIN
        INSERT INTO facts VALUES ('dropped_unsent', 1)
            ON CONFLICT (name) DO UPDATE SET value = value + 1;
    END;
    """,
)


def migrate(db: sqlite3.Connection, migrations: tuple[str, ...] = MIGRATIONS) -> None:
    """Each step is one transaction, so an interrupted upgrade leaves a whole store."""
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(migrations):
        raise StoreFromNewerVersion(
            f"its format is {version}, and this release knows {len(migrations)}"
        )
    if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise DamagedStore(verdict.splitlines()[-1])
    if version <= 0:
        if version or db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise DamagedStore("it is some other program's database")
        db.execute("PRAGMA auto_vacuum = FULL")  # so that deleting gives the space back
    for number, script in enumerate(migrations[version:], version + 1):
        db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
