"""The trainer's database. Times are Unix nanoseconds, and an id of 0 means none, or unknown."""

HOUR_NS = 3_600 * 10**9
DAY_NS = 24 * HOUR_NS

_RESULTS = f"""
-- Counters, and positions in queues.
CREATE TABLE facts (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO facts VALUES ('store', abs(random() >> 11));
CREATE TABLE spools (
    edge TEXT, spool TEXT, sequence INTEGER NOT NULL, PRIMARY KEY (edge, spool)
) WITHOUT ROWID;
CREATE TABLE edges (name TEXT PRIMARY KEY, contact_ns INTEGER NOT NULL, status BLOB NOT NULL);
CREATE TABLE events (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, data BLOB NOT NULL);
CREATE INDEX events_by_kind ON events (kind, id);

CREATE TABLE words (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);
CREATE TABLE layouts (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, site TEXT NOT NULL, edge TEXT NOT NULL, receiver TEXT NOT NULL,
    UNIQUE (site, edge, receiver)
);
CREATE TABLE emitters (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, removed INTEGER NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX emitters_by_name ON emitters (name) WHERE NOT removed;
-- What a name meant in the model versions up to one, before a rename or a removal.
CREATE TABLE aliases (
    name TEXT, last_version INTEGER, emitter INTEGER NOT NULL, PRIMARY KEY (name, last_version)
) WITHOUT ROWID;

CREATE TABLE trains (
    id INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT NOT NULL, number INTEGER NOT NULL,
    kind TEXT NOT NULL, source INTEGER NOT NULL, first_ns INTEGER NOT NULL,
    last_ns INTEGER NOT NULL, pulses INTEGER NOT NULL, settled_pulses INTEGER NOT NULL,
    provisional INTEGER NOT NULL, baseband INTEGER NOT NULL, version INTEGER NOT NULL,
    verdict INTEGER NOT NULL, best INTEGER NOT NULL, confidence REAL, recognizer INTEGER NOT NULL,
    rf_mhz REAL, pw_us REAL, pri_us REAL, pri_type INTEGER NOT NULL,
    amplitude_db REAL, aoa_deg REAL, bandwidth_mhz REAL,
    sightings INTEGER NOT NULL DEFAULT 0,
    merged_into INTEGER NOT NULL DEFAULT 0,
    grouped INTEGER NOT NULL DEFAULT 0,
    label INTEGER NOT NULL DEFAULT 0, named INTEGER,
    emitter INTEGER AS (coalesce(named, verdict)),
    candidate INTEGER AS (iif(coalesce(named, verdict), 0, grouped)),
    UNIQUE (stream, number)
);
CREATE INDEX trains_by_time ON trains (last_ns);
CREATE INDEX trains_by_source ON trains (source, last_ns);
CREATE INDEX trains_by_emitter ON trains (emitter, last_ns);
CREATE INDEX trains_by_source_and_emitter ON trains (source, emitter, last_ns);
CREATE INDEX trains_long ON trains (last_ns) WHERE last_ns - first_ns > {HOUR_NS};
CREATE INDEX trains_by_candidate ON trains (candidate, last_ns) WHERE candidate > 0;
CREATE INDEX trains_merged ON trains (merged_into) WHERE merged_into > 0;
CREATE INDEX trains_provisional ON trains (stream) WHERE provisional;

-- Packed sightings of one train, from one hour and one commit.
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, train INTEGER NOT NULL REFERENCES trains, stored_ns INTEGER NOT NULL,
    provisional INTEGER NOT NULL, version INTEGER NOT NULL, layout INTEGER NOT NULL,
    first_ns INTEGER NOT NULL, last_ns INTEGER NOT NULL,
    sightings INTEGER NOT NULL, pulses INTEGER NOT NULL, data BLOB NOT NULL
);
CREATE INDEX chunks_by_train ON chunks (train, last_ns);
CREATE INDEX chunks_provisional ON chunks (train) WHERE provisional;
CREATE TABLE snippets (train INTEGER NOT NULL REFERENCES trains ON DELETE CASCADE, data BLOB);
CREATE INDEX snippets_by_train ON snippets (train);
CREATE TABLE excerpts (
    train INTEGER PRIMARY KEY REFERENCES trains ON DELETE CASCADE,
    pulses INTEGER NOT NULL, data BLOB NOT NULL
);
"""

# Lists of emitters and candidates read running totals, and so stay quick however much is stored.
# Triggers keep them in step. An insert into `credit` adds sightings to a train's hour, and one into
# `tally` adds them to an emitter's and a candidate's totals. Negative counts take them away.
_TOTALS = f"""
CREATE TABLE hours (
    train INTEGER REFERENCES trains ON DELETE CASCADE, start_ns INTEGER,
    first_ns INTEGER, last_ns INTEGER, sightings INTEGER, pulses INTEGER,
    PRIMARY KEY (train, start_ns)
) WITHOUT ROWID;
CREATE TABLE activity (
    span_ns INTEGER, start_ns INTEGER, site TEXT, emitter INTEGER,
    first_ns INTEGER, last_ns INTEGER, sightings INTEGER, pulses INTEGER,
    touched_day INTEGER DEFAULT (CAST(strftime('%s') AS INTEGER) / 86400),
    PRIMARY KEY (span_ns, start_ns, site, emitter)
) WITHOUT ROWID;
CREATE INDEX activity_by_age ON activity (touched_day);
CREATE TABLE candidates (
    id INTEGER PRIMARY KEY, stored_ns INTEGER NOT NULL, centre BLOB NOT NULL, members REAL NOT NULL,
    sightings INTEGER NOT NULL DEFAULT 0, announced INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX candidates_by_size ON candidates (sightings);
CREATE INDEX candidates_by_age ON candidates (stored_ns);
CREATE TABLE candidate_sites (
    candidate INTEGER, site TEXT,
    first_ns INTEGER, last_ns INTEGER, sightings INTEGER, pulses INTEGER,
    PRIMARY KEY (candidate, site)
) WITHOUT ROWID;

CREATE VIEW tally (source, emitter, candidate, first_ns, last_ns, sightings, pulses) AS
    SELECT 0, 0, 0, 0, 0, 0, 0;
CREATE TRIGGER on_tally INSTEAD OF INSERT ON tally BEGIN
    INSERT INTO activity (span_ns, start_ns, site, emitter, first_ns, last_ns, sightings, pulses)
        SELECT column1, new.last_ns / column1 * column1, site, new.emitter,
            new.first_ns, new.last_ns, new.sightings, new.pulses
        FROM sources, (VALUES ({HOUR_NS}), ({DAY_NS})) WHERE id = new.source
        ON CONFLICT DO UPDATE SET {{added}};
    INSERT INTO candidate_sites
        SELECT new.candidate, site, new.first_ns, new.last_ns, new.sightings, new.pulses
        FROM sources WHERE id = new.source AND new.candidate
        ON CONFLICT DO UPDATE SET {{added}};
    UPDATE candidates SET sightings = sightings + new.sightings WHERE id = new.candidate;
END;

CREATE VIEW credit (train, first_ns, last_ns, sightings, pulses) AS SELECT 0, 0, 0, 0, 0;
CREATE TRIGGER on_credit INSTEAD OF INSERT ON credit WHEN new.sightings BEGIN
    INSERT INTO hours VALUES (
        new.train, new.last_ns / {HOUR_NS} * {HOUR_NS},
        new.first_ns, new.last_ns, new.sightings, new.pulses
    ) ON CONFLICT DO UPDATE SET {{added}};
    INSERT INTO tally
        SELECT source, emitter, candidate, new.first_ns, new.last_ns, new.sightings, new.pulses
        FROM trains WHERE id = new.train;
    UPDATE trains SET sightings = sightings + new.sightings WHERE id = new.train;
END;

CREATE TRIGGER on_chunk AFTER INSERT ON chunks BEGIN
    INSERT INTO credit VALUES (new.train, new.first_ns, new.last_ns, new.sightings, new.pulses);
END;
CREATE TRIGGER on_retraction AFTER DELETE ON chunks WHEN old.provisional BEGIN
    INSERT INTO credit VALUES (old.train, old.first_ns, old.last_ns, -old.sightings, -old.pulses);
END;
-- A train's whole history counts for what the train is taken to be now.
CREATE TRIGGER on_new_identity AFTER UPDATE OF verdict, named, grouped ON trains
WHEN (old.emitter, old.candidate) != (new.emitter, new.candidate) BEGIN
    INSERT INTO tally
        SELECT old.source, old.emitter, old.candidate, first_ns, last_ns, -sightings, -pulses
        FROM hours WHERE train = old.id;
    INSERT INTO tally
        SELECT new.source, new.emitter, new.candidate, first_ns, last_ns, sightings, pulses
        FROM hours WHERE train = new.id;
END;
""".format(
    added="""
        first_ns = iif(sightings, min(first_ns, excluded.first_ns), excluded.first_ns),
        last_ns = iif(sightings, max(last_ns, excluded.last_ns), excluded.last_ns),
        sightings = sightings + excluded.sightings, pulses = pulses + excluded.pulses"""
)

_LEARNING = """
-- `origin` is the version of a published file that brought the label; 0 if an operator gave it.
CREATE TABLE labels (
    id INTEGER PRIMARY KEY, emitter INTEGER NOT NULL, source TEXT NOT NULL, source_id TEXT NOT NULL,
    time_ns INTEGER NOT NULL, origin INTEGER NOT NULL, undone INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE marks (train INTEGER, label INTEGER, PRIMARY KEY (train, label)) WITHOUT ROWID;
CREATE INDEX marks_by_label ON marks (label);
-- Copies, which retention never touches. `held` has a byte for each row, then for each snippet.
CREATE TABLE examples (
    id INTEGER PRIMARY KEY, label INTEGER NOT NULL REFERENCES labels, train INTEGER NOT NULL,
    standard INTEGER NOT NULL, sightings INTEGER NOT NULL, snippets INTEGER NOT NULL,
    held BLOB NOT NULL, data BLOB NOT NULL
);
CREATE INDEX examples_by_label ON examples (label);
CREATE INDEX examples_by_train ON examples (train) WHERE train > 0;
-- Whether a train, or a row by its hash, is held out. A choice is never changed or removed.
CREATE TABLE splits (key BLOB PRIMARY KEY, held INTEGER NOT NULL) WITHOUT ROWID;
-- Examples whose label is not undone, and whose train has not been given another name since.
CREATE VIEW valid_examples AS
    SELECT examples.*, emitter, origin FROM examples JOIN labels ON labels.id = label
    WHERE NOT undone AND (train = 0 OR emitter = (
        SELECT later.emitter FROM marks JOIN labels later ON later.id = marks.label
        WHERE marks.train = examples.train AND NOT later.undone ORDER BY marks.label DESC LIMIT 1
    ));

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, request BLOB NOT NULL, description BLOB NOT NULL,
    running INTEGER NOT NULL DEFAULT 1, attempts INTEGER NOT NULL DEFAULT 0,
    base_job INTEGER NOT NULL DEFAULT 0, base_weights INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE learnt (
    job INTEGER, example INTEGER, by_rirda INTEGER NOT NULL, by_irelnet INTEGER NOT NULL,
    PRIMARY KEY (job, example)
) WITHOUT ROWID;
-- Published files, with the fingerprint of the labels that each needs no change to serve.
CREATE TABLE adopted (version INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL);
-- The weights that have been live, as a stack that a rollback pops.
CREATE TABLE served (position INTEGER PRIMARY KEY, weights INTEGER NOT NULL)
"""

MIGRATIONS = (_RESULTS + _TOTALS + _LEARNING,)
