-- Every secret is stored as its SHA-256. Times are Unix seconds.

-- Only the clients that the owner registered. Others carry their registration in their id.
CREATE TABLE oauth_clients (id TEXT PRIMARY KEY, registration TEXT NOT NULL) STRICT;

CREATE TABLE oauth_requests (
  id TEXT PRIMARY KEY,
  pool TEXT NOT NULL,
  terms TEXT NOT NULL,
  user_code TEXT NOT NULL UNIQUE,
  page_hash TEXT NOT NULL UNIQUE,
  code_hash TEXT NOT NULL UNIQUE,
  approved INTEGER,
  grant_id TEXT,
  expires INTEGER NOT NULL
) STRICT;

CREATE TABLE oauth_grants (
  id TEXT PRIMARY KEY,
  client_id TEXT NOT NULL,
  client_name TEXT NOT NULL,
  redirect_uri TEXT NOT NULL,
  audience TEXT NOT NULL,
  can_execute INTEGER NOT NULL,
  family_hash TEXT NOT NULL UNIQUE,
  access_hash TEXT UNIQUE,
  refresh_hash TEXT,
  created INTEGER NOT NULL,
  renewed INTEGER NOT NULL
) STRICT;
