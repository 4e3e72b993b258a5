ALTER TABLE requests ADD COLUMN root INTEGER NOT NULL DEFAULT 0;
ALTER TABLE requests ADD COLUMN marks TEXT NOT NULL DEFAULT '';

-- Derived. A scored trial that has no request is a run too, whose id is the negative of its first score's.
CREATE TABLE summaries (run INTEGER PRIMARY KEY, series TEXT NOT NULL, ending TEXT, data TEXT NOT NULL);
CREATE INDEX summaries_by_series ON summaries (series, run);
CREATE TABLE scores (run INTEGER PRIMARY KEY, trial TEXT UNIQUE, data TEXT NOT NULL);
CREATE TABLE voids (run INTEGER PRIMARY KEY, why TEXT NOT NULL);

-- Derived from the facts, the decisions among them. `line` is a series and what of it is held to a reference.
CREATE TABLE standings (
    line TEXT,
    request INTEGER,
    reference INTEGER NOT NULL,
    tag TEXT,
    mark INTEGER,
    data TEXT NOT NULL,
    PRIMARY KEY (line, request)
) WITHOUT ROWID;
CREATE INDEX standings_by_request ON standings (request);
CREATE INDEX standings_by_tag ON standings (line, reference, tag) WHERE tag IS NOT NULL;
CREATE INDEX standings_by_mark ON standings (line, reference, mark) WHERE mark IS NOT NULL;
CREATE TABLE lines (line TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE findings (
    run INTEGER,
    line TEXT, -- or 'request' or 'run', for the rules that need no reference
    opening INTEGER, -- the request that was held to the reference, or 0
    key TEXT,
    request INTEGER NOT NULL,
    source INTEGER NOT NULL, -- the request whose judging found it
    seq INTEGER NOT NULL,
    series TEXT NOT NULL,
    accepted INTEGER,
    data TEXT NOT NULL,
    PRIMARY KEY (run, line, opening, key)
) WITHOUT ROWID;
CREATE INDEX findings_by_line ON findings (line, opening);
CREATE INDEX findings_by_request ON findings (request, key);
CREATE INDEX findings_by_source ON findings (source);
CREATE INDEX findings_by_seq ON findings (seq);
-- The acceptances that stand, and each setting of the rules with the last request before it.
CREATE TABLE acceptances (decision INTEGER PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE rule_settings (decision INTEGER PRIMARY KEY, through INTEGER NOT NULL, data TEXT NOT NULL);

-- Alarms outlive a rebuild, since their ids have gone out in notifications.
ALTER TABLE alarms RENAME TO old_alarms;
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY,
    rule TEXT NOT NULL,
    state TEXT NOT NULL,
    taints INTEGER NOT NULL,
    client TEXT NOT NULL,
    profile TEXT NOT NULL,
    model TEXT NOT NULL,
    cause TEXT NOT NULL,
    causes TEXT NOT NULL,
    time REAL NOT NULL,
    ended REAL,
    request INTEGER NOT NULL,
    reference INTEGER,
    tokens INTEGER,
    reference_tokens INTEGER,
    runs INTEGER NOT NULL,
    finding TEXT NOT NULL,
    accepted_from TEXT,
    decision INTEGER
);
INSERT INTO alarms SELECT
    id, rule, state,
    rule NOT IN ('sampler_override', 'prefix_rewrite', 'side_swap', 'compaction_loop', 'queue')
        AND (rule, scope) != ('settings', 'run'),
    client, profile, model, cause, '{}', time, ended, request, reference, tokens, reference_tokens, runs, finding,
    accepted_from, decision
FROM old_alarms;
DROP TABLE old_alarms;
CREATE INDEX alarms_by_state ON alarms (state, ended);

-- Earlier formats tied an alarm to a run, and not to a finding. Those rows have no key.
ALTER TABLE sightings RENAME TO old_sightings;
CREATE TABLE sightings (request INTEGER, key TEXT, alarm INTEGER, PRIMARY KEY (request, key, alarm)) WITHOUT ROWID;
INSERT INTO sightings SELECT request, '', alarm FROM old_sightings WHERE NOT relies;
CREATE INDEX sightings_by_alarm ON sightings (alarm);
DROP TABLE old_sightings;

DROP TABLE refs;
DROP TABLE changes;
DROP TABLE undecided;
DROP TABLE unchecked;
DROP TABLE rules_off;
INSERT INTO cursors SELECT 'judged_earlier', value FROM cursors WHERE name = 'watch';
DELETE FROM cursors WHERE name IN ('judged_in_part', 'published');
