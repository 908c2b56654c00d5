//! The SQLite store of idem.
