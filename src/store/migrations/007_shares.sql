-- Times are seconds since 1970.

CREATE TABLE shares (
    root TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    env TEXT NOT NULL,
    -- JSON: what `notioncode share` asked for.
    offer TEXT NOT NULL
) STRICT;

CREATE TABLE shared_chats (
    thread TEXT PRIMARY KEY,
    share TEXT NOT NULL REFERENCES shares ON DELETE CASCADE,
    env TEXT NOT NULL,
    turn TEXT NOT NULL,
    -- JSON, or NULL for a chat that works in the project's own folder.
    worktree TEXT,
    opened INTEGER NOT NULL,
    used INTEGER NOT NULL
) STRICT;

-- The request_id of each batch, which a chat's thread forgets when it ends.
CREATE TABLE shared_requests (
    number INTEGER PRIMARY KEY,
    thread TEXT NOT NULL REFERENCES shared_chats ON DELETE CASCADE,
    request TEXT NOT NULL,
    UNIQUE (thread, request)
) STRICT;
