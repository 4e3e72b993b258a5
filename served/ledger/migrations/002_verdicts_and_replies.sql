-- Requests that the rules could not judge in full.
CREATE TABLE unchecked (request INTEGER PRIMARY KEY, reason TEXT NOT NULL);
-- The rules that were turned off when a request was judged, if any were.
CREATE TABLE rules_off (request INTEGER PRIMARY KEY, rules TEXT NOT NULL);
-- Format 1 held only first requests to a reference, and nothing to its settings.
INSERT INTO cursors SELECT 'judged_in_part', value FROM cursors WHERE name = 'watch';

-- An acceptance silences a cause only if the alarm was firing at the time.
ALTER TABLE alarms ADD COLUMN accepted_from TEXT;
ALTER TABLE alarms ADD COLUMN decision INTEGER;
UPDATE alarms SET accepted_from = 'firing', decision = (
    SELECT subject FROM facts, json_each(data, '$.details.alarms') listed
    WHERE facts.type = 'decision' AND json_valid(data) AND listed.value = alarms.id
) WHERE state = 'accepted';
-- Format 1 did not say. A reference that stayed, or a clean run before the decision, shows that it had resolved.
UPDATE alarms SET accepted_from = 'resolved' WHERE state = 'accepted' AND CASE
    WHEN rule IN ('jump', 'condition') THEN NOT EXISTS (
        SELECT 1 FROM refs WHERE (client, profile, model, scope) = (alarms.client, alarms.profile, alarms.model, alarms.scope)
        AND refs.request >= alarms.latest
    )
    ELSE EXISTS (
        SELECT 1 FROM requests JOIN facts ON type = 'arrival' AND subject = requests.id
        WHERE opens AND (client, model) = (alarms.client, alarms.model) AND requests.time < alarms.ended
        AND coalesce(json_extract(data, '$.tags.profile'), '') = alarms.profile
        AND requests.id > CASE alarms.scope
            WHEN 'run' THEN alarms.clean_since ELSE (SELECT max(request) FROM sightings WHERE alarm = alarms.id)
        END
    )
END;

-- The accepted alarm that moved a reference, and the runs that are clean only because it did.
ALTER TABLE refs ADD COLUMN accepted INTEGER;
UPDATE refs SET accepted = (
    SELECT max(id) FROM alarms WHERE accepted_from = 'firing' AND alarms.latest = refs.request
    AND (client, profile, model, scope) = (refs.client, refs.profile, refs.model, refs.scope)
);
ALTER TABLE sightings ADD COLUMN relies INTEGER NOT NULL DEFAULT 0;

-- Each series' settings are held to those of its latest run.
INSERT INTO refs (client, profile, model, scope, request, latest)
SELECT client, profile, model, 'settings', latest, latest FROM refs WHERE scope = '';

-- For a client whose task is learned: the runs that teach it, and those that wait for it.
ALTER TABLE refs ADD COLUMN learning TEXT NOT NULL DEFAULT '{}';
CREATE TABLE undecided (request INTEGER PRIMARY KEY, client TEXT NOT NULL, profile TEXT NOT NULL, model TEXT NOT NULL);
CREATE INDEX undecided_by_series ON undecided (client, profile, model);
INSERT INTO refs (client, profile, model, scope, request, latest)
SELECT client, profile, model, 'scaffold', request, request FROM refs
WHERE scope = '' AND client NOT IN ('claude-code', 'opencode', 'codex', 'pi');

-- What a notification about a decision says.
ALTER TABLE outbox ADD COLUMN note TEXT;

-- What the model said, compressed, and how much of it was thinking. The count is kept when the text is pruned.
CREATE TABLE replies (request INTEGER PRIMARY KEY, data BLOB NOT NULL);
ALTER TABLE readings ADD COLUMN reasoning_tokens INTEGER;

CREATE INDEX requests_opening_by_series ON requests (client, model, id) WHERE opens;
