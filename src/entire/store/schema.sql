-- Format version 1. Money is in integer minor units.

CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL  -- JSON
);

CREATE TABLE terms (
    position      INTEGER PRIMARY KEY,
    client        TEXT NOT NULL UNIQUE,
    participation REAL NOT NULL,
    reward        REAL NOT NULL,
    examples      INTEGER NOT NULL,
    price         TEXT NOT NULL  -- an exact fraction of minor units, such as 25/2
);

CREATE TABLE invitations (
    round    INTEGER NOT NULL,
    attempt  INTEGER NOT NULL,
    position INTEGER NOT NULL REFERENCES terms,
    outcome  TEXT NOT NULL DEFAULT 'open'
             -- For IN, SQLite would build an index at every write.
             CHECK (outcome = 'open' OR outcome = 'void' OR outcome = 'accepted'
                    OR outcome = 'missed' OR outcome = 'rejected'),
    reason   TEXT,
    pay      INTEGER NOT NULL DEFAULT 0 CHECK (pay = 0 OR (pay > 0 AND outcome = 'accepted')),
    PRIMARY KEY (round, attempt, position)
) WITHOUT ROWID;

CREATE UNIQUE INDEX nobody_is_paid_twice ON invitations (round, position) WHERE outcome = 'accepted';

-- Replies that answered no open invitation, under the round in which they arrived.
CREATE TABLE refusals (
    round  INTEGER NOT NULL,
    client TEXT NOT NULL,
    reason TEXT NOT NULL CHECK (reason IN ('void', 'late', 'duplicate', 'uninvited'))
);

-- A round is committed if and only if it has a row here.
CREATE TABLE rounds (
    round    INTEGER PRIMARY KEY,
    attempt  INTEGER NOT NULL,
    invited  INTEGER NOT NULL,
    accepted INTEGER NOT NULL,
    pay      INTEGER NOT NULL,
    seconds  REAL NOT NULL,
    metrics  TEXT NOT NULL  -- JSON
);

CREATE TABLE state (
    name  TEXT PRIMARY KEY,
    dtype TEXT NOT NULL,
    shape TEXT NOT NULL,  -- JSON
    data  BLOB NOT NULL
);
