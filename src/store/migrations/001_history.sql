-- Times are microseconds since 1970. Paths are absolute, and blobs because they need not be UTF-8.
-- A project is a hash of its root.

CREATE TABLE jobs (
    job TEXT PRIMARY KEY,
    project INTEGER NOT NULL,
    instance TEXT NOT NULL,
    env TEXT NOT NULL,
    thread TEXT NOT NULL,
    turn TEXT NOT NULL,
    time INTEGER NOT NULL,
    -- When the row was last written. It only rises within a project, so a follower uses it as a cursor.
    updated INTEGER NOT NULL,
    tool TEXT NOT NULL,
    summary TEXT NOT NULL,
    approver TEXT,
    outcome TEXT NOT NULL
) STRICT;
CREATE INDEX jobs_by_update ON jobs (project, updated);

-- A row is written before the first file is, and stays pending until the last one has been.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL,
    instance TEXT NOT NULL,
    job TEXT NOT NULL,
    env TEXT NOT NULL,
    thread TEXT NOT NULL,
    turn TEXT NOT NULL,
    time INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('pending', 'done', 'undone')),
    -- For an undo, the JSON list of the changes that it took back.
    undoes TEXT NOT NULL,
    size INTEGER NOT NULL
) STRICT;
CREATE INDEX changes_by_job ON changes (job);

-- One path of a change. A version is a mode and an object id; NULL means that nothing is there.
CREATE TABLE steps (
    change INTEGER NOT NULL REFERENCES changes ON DELETE CASCADE,
    position INTEGER NOT NULL,
    base BLOB NOT NULL,
    path BLOB NOT NULL,
    moved_from BLOB,
    before BLOB,
    after BLOB,
    PRIMARY KEY (change, position)
) STRICT, WITHOUT ROWID;

CREATE TABLE checkpoints (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL,
    job TEXT NOT NULL,
    env TEXT NOT NULL,
    thread TEXT NOT NULL,
    turn TEXT NOT NULL,
    time INTEGER NOT NULL,
    listing BLOB NOT NULL,
    files INTEGER NOT NULL
) STRICT;
