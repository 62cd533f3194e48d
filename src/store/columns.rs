//! Reads the columns that SQLite has no type for.

use jiff::Timestamp;
use rusqlite::Row;

/// From whole seconds. One that is out of range is taken to be long ago.
pub fn read_time(row: &Row, column: &str) -> rusqlite::Result<Timestamp> {
    Ok(Timestamp::from_second(row.get(column)?).unwrap_or_default())
}
