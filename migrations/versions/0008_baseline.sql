-- migrations/tables.py explains the tables. Their policies and triggers are in sql/schema/.

CREATE TABLE joinfit.model (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text NOT NULL DEFAULT CURRENT_USER,
    name text NOT NULL,
    current_version integer NOT NULL DEFAULT 1,
    last_version integer NOT NULL DEFAULT 1,
    shared_with text[] NOT NULL DEFAULT '{}',
    shared_whole text[] NOT NULL DEFAULT '{}',
    UNIQUE (name, owner)
);

CREATE TABLE joinfit.model_version (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model_id bigint NOT NULL REFERENCES joinfit.model ON DELETE CASCADE,
    version integer NOT NULL,
    format smallint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    search_path text NOT NULL,
    time_zone text NOT NULL,
    model_type text NOT NULL,
    query text NOT NULL,
    plan text NOT NULL,
    options json NOT NULL,
    parameters json NOT NULL,
    metrics json NOT NULL,
    counts json NOT NULL,
    notices json NOT NULL,
    timings json NOT NULL,
    UNIQUE (model_id, version)
);

CREATE TABLE joinfit.model_source (
    version_id bigint PRIMARY KEY
        REFERENCES joinfit.model_version ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    query text NOT NULL,
    plan text NOT NULL,
    options json NOT NULL
);

CREATE TABLE joinfit.model_weight_block (
    version_id bigint,
    start bigint,
    features bytea NOT NULL,
    categories bytea NOT NULL,
    weights bytea,
    number integer,
    first bytea,
    width integer,
    reals float8[],
    PRIMARY KEY (version_id, start)
) WITH (toast_tuple_target = 8160);
CREATE INDEX model_weight_block_by_key ON joinfit.model_weight_block (version_id, number, first)
WHERE number IS NOT NULL;

CREATE TABLE joinfit.model_vertex (
    version_id bigint,
    position bigint,
    vertex text NOT NULL,
    side text,
    embedding real[] NOT NULL,
    labels integer[],
    chances real[],
    length float8,
    PRIMARY KEY (version_id, position)
);
-- A hash index, because a B-tree refuses long ids.
CREATE INDEX model_vertex_by_id ON joinfit.model_vertex USING hash (vertex);

CREATE TABLE joinfit.model_array (
    version_id bigint,
    name text,
    start bigint,
    dtype text NOT NULL,
    shape bigint[] NOT NULL,
    chunk bytea NOT NULL,
    PRIMARY KEY (version_id, name, start)
);

CREATE TABLE joinfit.model_scorer (
    version_id bigint PRIMARY KEY REFERENCES joinfit.model_version ON DELETE CASCADE,
    link text NOT NULL,
    classes text[],
    positive integer,
    cut float8,
    outputs integer NOT NULL,
    numbers integer NOT NULL,
    columns text[] NOT NULL,
    kinds text[] NOT NULL,
    lengths integer[] NOT NULL,
    keys text[] NOT NULL,
    starts integer[] NOT NULL,
    reals float8[] NOT NULL,
    key_pages integer NOT NULL,
    fills float8[],
    squared boolean,
    term_categories integer[],
    term_ends integer[],
    targets integer[],
    factors integer[],
    centres float8[],
    radix bigint,
    page_states bigint,
    roots bigint[],
    cuts float8[],
    cut_ends integer[],
    base float8[],
    top_pages integer[],
    embeddings json
) WITH (toast_tuple_target = 8160);

CREATE TABLE joinfit.model_page (
    version_id bigint REFERENCES joinfit.model_version ON DELETE CASCADE,
    page integer,
    reals float8[] NOT NULL,
    bounds float8[],
    targets bigint[],
    tree integer,
    roots integer[],
    features integer[],
    tests float8[],
    children integer[],
    PRIMARY KEY (version_id, page)
) WITH (toast_tuple_target = 8160);

CREATE TABLE joinfit.job (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key uuid NOT NULL DEFAULT gen_random_uuid(),
    owner text NOT NULL,
    submitter text NOT NULL DEFAULT CURRENT_USER,
    submitter_login text NOT NULL,
    statement text NOT NULL,
    search_path text NOT NULL,
    time_zone text NOT NULL,
    date_style text NOT NULL DEFAULT current_setting('DateStyle'),
    idempotent boolean NOT NULL DEFAULT false,
    max_attempts integer NOT NULL DEFAULT 3,
    status text NOT NULL DEFAULT 'queued',
    attempts integer NOT NULL DEFAULT 0,
    statements_done integer NOT NULL DEFAULT 0,
    unrepeatable_line integer,
    models text[] NOT NULL DEFAULT '{}',
    progress text,
    output text NOT NULL DEFAULT '',
    error text,
    submitted_at timestamptz NOT NULL DEFAULT now(),
    due_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    finished_at timestamptz,
    worker text,
    worker_pid integer,
    backend_pid integer,
    lease bytea,
    lease_ends_at timestamptz,
    CHECK (status IN ('queued', 'running', 'done', 'failed', 'cancelled'))
);
CREATE INDEX job_queued ON joinfit.job (owner, id) WHERE status = 'queued';
CREATE INDEX job_leased ON joinfit.job (owner) WHERE lease IS NOT NULL;

CREATE TYPE joinfit.scored AS (
    scores float8[], link text, classes text[], positive integer, cut float8
);
CREATE TYPE joinfit.match AS (vertex text, score float8, side text);

-- Compressing floats is slow and saves next to nothing.
ALTER TABLE joinfit.model_weight_block
    ALTER features SET STORAGE EXTERNAL, ALTER categories SET STORAGE EXTERNAL,
    ALTER weights SET STORAGE EXTERNAL, ALTER reals SET STORAGE EXTERNAL;
ALTER TABLE joinfit.model_vertex ALTER embedding SET STORAGE EXTERNAL;
ALTER TABLE joinfit.model_array ALTER chunk SET STORAGE EXTERNAL;
ALTER TABLE joinfit.model_scorer
    ALTER reals SET STORAGE EXTERNAL, ALTER targets SET STORAGE EXTERNAL,
    ALTER factors SET STORAGE EXTERNAL, ALTER centres SET STORAGE EXTERNAL,
    ALTER cuts SET STORAGE EXTERNAL;
ALTER TABLE joinfit.model_page
    ALTER reals SET STORAGE EXTERNAL, ALTER bounds SET STORAGE EXTERNAL,
    ALTER targets SET STORAGE EXTERNAL;

ALTER TABLE joinfit.model ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.model_version ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.model_source ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.model_weight_block ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.model_vertex ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.model_array ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.model_scorer ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.model_page ENABLE ROW LEVEL SECURITY;
ALTER TABLE joinfit.job ENABLE ROW LEVEL SECURITY;

-- USAGE on the schema is the one gate. Past it, nobody can write an owner or an id, or change a
-- stored version.
GRANT SELECT ON joinfit.alembic_version, joinfit.model_source TO PUBLIC;
GRANT SELECT, DELETE, INSERT (name),
      UPDATE (current_version, last_version, shared_with, shared_whole)
ON joinfit.model TO PUBLIC;
GRANT SELECT, DELETE, INSERT (
    model_id, version, format, search_path, time_zone, model_type, query, plan,
    options, parameters, metrics, counts, notices, timings
) ON joinfit.model_version TO PUBLIC;
GRANT SELECT, DELETE, INSERT
ON joinfit.model_weight_block, joinfit.model_vertex, joinfit.model_array TO PUBLIC;
GRANT SELECT, INSERT ON joinfit.model_scorer, joinfit.model_page TO PUBLIC;
GRANT SELECT, DELETE, UPDATE (status),
      INSERT (owner, statement, search_path, time_zone, date_style, idempotent, max_attempts)
ON joinfit.job TO PUBLIC;
-- pg_dump --enable-row-security reads the sequences too.
GRANT SELECT ON ALL SEQUENCES IN SCHEMA joinfit TO PUBLIC;
