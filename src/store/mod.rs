//! The database that every server of one state directory shares.
