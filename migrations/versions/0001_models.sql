-- The tables are explained in migrations/tables.py.

CREATE TABLE joinfit.model (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text NOT NULL DEFAULT CURRENT_USER,
    name text NOT NULL,
    current_version integer NOT NULL DEFAULT 1,
    last_version integer NOT NULL DEFAULT 1,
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

CREATE TABLE joinfit.model_weight (
    version_id bigint,
    position bigint,
    weight float8 NOT NULL,
    feature text NOT NULL,
    category text,
    PRIMARY KEY (version_id, position)
);

CREATE TABLE joinfit.model_vertex (
    version_id bigint,
    position bigint,
    vertex text NOT NULL,
    side text,
    embedding real[] NOT NULL,
    PRIMARY KEY (version_id, position)
);

CREATE TABLE joinfit.model_array (
    version_id bigint,
    name text,
    start bigint,
    dtype text NOT NULL,
    shape bigint[] NOT NULL,
    chunk bytea NOT NULL,
    PRIMARY KEY (version_id, name, start)
);

-- Trying to compress floats is slow and saves next to nothing.
ALTER TABLE joinfit.model_vertex ALTER embedding SET STORAGE EXTERNAL;
ALTER TABLE joinfit.model_array ALTER chunk SET STORAGE EXTERNAL;

CREATE FUNCTION joinfit.delete_version_parts() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM joinfit.model_weight WHERE version_id = OLD.id;
    DELETE FROM joinfit.model_vertex WHERE version_id = OLD.id;
    DELETE FROM joinfit.model_array WHERE version_id = OLD.id;
    RETURN OLD;
END
$$;

CREATE TRIGGER delete_parts BEFORE DELETE ON joinfit.model_version
FOR EACH ROW EXECUTE FUNCTION joinfit.delete_version_parts();

CREATE VIEW joinfit.models WITH (security_invoker) AS
SELECT m.name, m.owner, v.version, v.model_type, v.created_at,
       v.metrics::jsonb, v.counts::jsonb, v.options::jsonb, v.timings::jsonb, v.notices::jsonb,
       v.query, v.plan
FROM joinfit.model m
JOIN joinfit.model_version v ON v.model_id = m.id AND v.version = m.current_version;

-- A model is open to its owner and to the owner's members. The owner is kept by name, so that a
-- dump restores on any server. Every other row is open to whoever can see its parent.
ALTER TABLE joinfit.model ENABLE ROW LEVEL SECURITY;
CREATE POLICY owned ON joinfit.model USING (EXISTS (
    SELECT FROM pg_catalog.pg_roles r
    WHERE r.rolname = owner::name AND pg_catalog.pg_has_role(r.oid, 'USAGE')
));

ALTER TABLE joinfit.model_version ENABLE ROW LEVEL SECURITY;
CREATE POLICY owned ON joinfit.model_version
USING (EXISTS (SELECT FROM joinfit.model m WHERE m.id = model_id));

ALTER TABLE joinfit.model_weight ENABLE ROW LEVEL SECURITY;
CREATE POLICY owned ON joinfit.model_weight
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));

ALTER TABLE joinfit.model_vertex ENABLE ROW LEVEL SECURITY;
CREATE POLICY owned ON joinfit.model_vertex
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));

ALTER TABLE joinfit.model_array ENABLE ROW LEVEL SECURITY;
CREATE POLICY owned ON joinfit.model_array
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));

-- USAGE on the schema is the one gate. Past it, nobody can write an owner or an id, or change a
-- stored version.
GRANT SELECT ON joinfit.alembic_version, joinfit.models TO PUBLIC;
GRANT SELECT, DELETE, INSERT (name), UPDATE (current_version, last_version)
ON joinfit.model TO PUBLIC;
GRANT SELECT, DELETE, INSERT (
    model_id, version, format, search_path, time_zone, model_type, query, plan,
    options, parameters, metrics, counts, notices, timings
) ON joinfit.model_version TO PUBLIC;
GRANT SELECT, DELETE, INSERT
ON joinfit.model_weight, joinfit.model_vertex, joinfit.model_array TO PUBLIC;
