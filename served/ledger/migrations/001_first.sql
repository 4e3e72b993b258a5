-- Facts: append-only and hash-chained. `subject` numbers each type apart; an ending has its arrival's number.
CREATE TABLE facts (
    seq INTEGER PRIMARY KEY,
    type TEXT NOT NULL,
    subject INTEGER NOT NULL,
    data TEXT NOT NULL,
    hash BLOB NOT NULL
);
CREATE UNIQUE INDEX facts_by_subject ON facts (type, subject);
CREATE TABLE in_flight (request INTEGER PRIMARY KEY);

-- Text: each distinct piece once, compressed. A body is a packed list of pieces.
CREATE TABLE pieces (id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
CREATE TABLE bodies (request INTEGER PRIMARY KEY, pieces BLOB NOT NULL);

-- Read from the text, and kept when it is pruned.
CREATE TABLE readings (request INTEGER PRIMARY KEY, data TEXT NOT NULL, parts BLOB);
CREATE TABLE parts (id INTEGER PRIMARY KEY, identity BLOB NOT NULL UNIQUE, data TEXT NOT NULL);
CREATE TABLE token_counts (key BLOB PRIMARY KEY, tokens INTEGER NOT NULL) WITHOUT ROWID;

-- Derived from facts and readings; `served rebuild` makes these again.
CREATE TABLE cursors (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    run INTEGER NOT NULL,
    kind TEXT NOT NULL,
    client TEXT NOT NULL,
    model TEXT,
    evidence TEXT NOT NULL,
    parent INTEGER,
    opens INTEGER NOT NULL, -- whether its preamble is held to the reference
    miss TEXT
);
CREATE INDEX requests_by_run ON requests (run, time);
CREATE INDEX requests_by_time ON requests (time);
CREATE INDEX requests_by_model ON requests (model, time);
CREATE INDEX requests_by_client ON requests (client, time);
CREATE INDEX requests_by_kind ON requests (kind, time);
CREATE INDEX requests_by_parent ON requests (parent) WHERE parent IS NOT NULL;
CREATE INDEX requests_opening ON requests (id) WHERE opens;
CREATE TABLE tags (key TEXT, value TEXT, at REAL, request INTEGER, PRIMARY KEY (key, value, at, request)) WITHOUT ROWID;
CREATE TABLE runs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE); -- id: its earliest request
CREATE TABLE links (key BLOB, request INTEGER, PRIMARY KEY (key, request)) WITHOUT ROWID;
CREATE TABLE samples (metric TEXT, labels TEXT, value REAL NOT NULL, PRIMARY KEY (metric, labels)) WITHOUT ROWID;
CREATE TABLE label_values (label TEXT, value TEXT, PRIMARY KEY (label, value)) WITHOUT ROWID;

-- The alarm's memory. It names requests, never parts, so it outlives a rebuild.
CREATE TABLE refs (
    client TEXT,
    profile TEXT,
    model TEXT,
    scope TEXT,
    request INTEGER NOT NULL,
    sibling INTEGER, -- a reference of the same client and profile on another model, which supplies the part names
    latest INTEGER NOT NULL,
    outside TEXT NOT NULL DEFAULT '[]', -- what the series has carried from outside the project since its first run
    PRIMARY KEY (client, profile, model, scope)
) WITHOUT ROWID;
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    state TEXT NOT NULL,
    client TEXT NOT NULL,
    profile TEXT NOT NULL,
    model TEXT NOT NULL,
    scope TEXT NOT NULL,
    cause TEXT NOT NULL,
    time REAL NOT NULL,
    ended REAL,
    request INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    reference INTEGER,
    tokens INTEGER,
    reference_tokens INTEGER,
    runs INTEGER NOT NULL DEFAULT 0,
    clean_since INTEGER, -- the first request of a run that may turn out to be clean
    finding TEXT NOT NULL
);
CREATE INDEX alarms_by_series ON alarms (state, client, profile, model);
CREATE INDEX alarms_by_cause ON alarms (cause, state);
CREATE INDEX alarms_by_request ON alarms (request);
CREATE TABLE sightings (request INTEGER, alarm INTEGER, PRIMARY KEY (request, alarm)) WITHOUT ROWID;
CREATE TABLE changes (id INTEGER PRIMARY KEY, request INTEGER NOT NULL, previous INTEGER NOT NULL, summary TEXT NOT NULL);
CREATE INDEX changes_by_request ON changes (request);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    alarm INTEGER NOT NULL,
    state TEXT NOT NULL,
    channel TEXT NOT NULL
);
