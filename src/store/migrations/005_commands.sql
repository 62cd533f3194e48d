-- How a command ended: its exit status, or the name of the signal.
ALTER TABLE jobs ADD COLUMN exit TEXT;

ALTER TABLE changes ADD COLUMN by_command INTEGER NOT NULL DEFAULT 0;

-- A bulk step is build output or the like. It counts in `bulk_size`, which has a budget of its own,
-- and not in `size`.
ALTER TABLE changes ADD COLUMN bulk_size INTEGER NOT NULL DEFAULT 0;
-- Whether a bulk step holds an old version that no command made. Such changes age out last.
ALTER TABLE changes ADD COLUMN has_originals INTEGER NOT NULL DEFAULT 0;
ALTER TABLE steps ADD COLUMN bulk INTEGER NOT NULL DEFAULT 0;
-- What a command's step adds to one of those two sums.
ALTER TABLE steps ADD COLUMN size INTEGER NOT NULL DEFAULT 0;

CREATE INDEX steps_by_path ON steps (path);
-- A version's object id follows its four bytes of mode.
CREATE INDEX steps_by_before ON steps (substr(before, 5)) WHERE before NOT NULL;
CREATE INDEX steps_by_after ON steps (substr(after, 5)) WHERE after NOT NULL;

-- Lines that the log prints for a job.
CREATE TABLE remarks (
    job TEXT NOT NULL,
    project INTEGER NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (job, text)
) STRICT;
