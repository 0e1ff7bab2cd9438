-- Format version 3. Version 2 has the same tables, and fewer kinds and fields in its entries.

-- Rows are added and never changed. entries.py defines the kinds and their bodies.
CREATE TABLE entries (
    number INTEGER PRIMARY KEY,  -- from 1, without gaps
    time   TEXT NOT NULL,        -- UTC, in ISO 8601
    kind   TEXT NOT NULL,
    hash   TEXT NOT NULL,        -- SHA-256 of the hash before, number, time, kind and body, with newlines between
    body   TEXT NOT NULL         -- JSON
);

-- One row, which says where the entries end and what the training state adds up to.
CREATE TABLE head (
    number INTEGER NOT NULL,
    hash   TEXT NOT NULL,
    state  INTEGER NOT NULL  -- the sum of the arrays' checksums
);

CREATE TABLE arrays (
    name     TEXT PRIMARY KEY,
    checksum INTEGER NOT NULL,  -- CRC-32 of the other columns
    dtype    TEXT NOT NULL,
    shape    TEXT NOT NULL,     -- JSON
    data     BLOB NOT NULL
);
