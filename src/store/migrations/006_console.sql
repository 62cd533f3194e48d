-- Every secret is stored as its SHA-256. Times are Unix seconds.

CREATE TABLE console_links (code_hash TEXT PRIMARY KEY, expires INTEGER NOT NULL) STRICT;

CREATE TABLE console_browsers (
    id TEXT PRIMARY KEY,
    key_hash TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    -- The page's origin, and the port of the server behind it. The key holds nowhere else.
    origin TEXT NOT NULL,
    port INTEGER NOT NULL,
    paired INTEGER NOT NULL,
    seen INTEGER NOT NULL
) STRICT;
