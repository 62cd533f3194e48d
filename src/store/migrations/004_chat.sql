-- An OpenCode session. `ticket` is its last settled turn; `open_*` is the one that may be running.
CREATE TABLE chat_sessions (
  id TEXT PRIMARY KEY,
  last_turn INTEGER NOT NULL,
  thread_id TEXT NOT NULL,
  ticket TEXT,
  open_message TEXT,
  open_ticket TEXT
) STRICT;
CREATE INDEX chat_sessions_by_age ON chat_sessions (last_turn);

-- A message that was, or may have been, sent. Only recent ones keep their outcome.
CREATE TABLE chat_turns (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  session_id TEXT NOT NULL,
  message_id TEXT NOT NULL,
  outcome TEXT,
  UNIQUE (session_id, message_id)
) STRICT;
CREATE INDEX chat_turns_with_outcome ON chat_turns (number) WHERE outcome IS NOT NULL;

-- Context limits and connections' fingerprints.
CREATE TABLE chat_facts (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, value TEXT NOT NULL) STRICT;
