-- pgvector indexes on a graph model's vectors.

-- Returns pgvector's schema, quoted, or NULL unless it is installed and this role may use it.
CREATE OR REPLACE FUNCTION joinfit._pgvector_schema() RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (SELECT extnamespace::regnamespace::text FROM pg_catalog.pg_extension
            WHERE extname = 'vector' AND has_schema_privilege(extnamespace, 'USAGE'));
END
$$;

-- Returns the number of lists in the IVFFlat index of so many vectors.
CREATE OR REPLACE FUNCTION joinfit._index_lists(size bigint) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN least(ceil(sqrt(size) / 2), 500);

-- Gives each large side of a model's current version an index, on a table of its own. So a search
-- meets no other model's rows, the index is built in bulk, and no shared table is locked. Only the
-- schema's owner may create tables here, and only a model's owner can fire this trigger.
CREATE OR REPLACE FUNCTION joinfit._build_indexes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET client_min_messages = warning
SET maintenance_work_mem = '512MB' AS $$
DECLARE
    chosen bigint := (SELECT v.id FROM joinfit.model_version v
                      WHERE v.model_id = NEW.id AND v.version = NEW.current_version);
    dim integer := (SELECT cardinality(v.embedding) FROM joinfit.model_vertex v
                    WHERE v.version_id = chosen AND v.position = 0);
    pgvector text;
    name text;
    s record;
BEGIN
    IF dim IS NULL THEN
        RETURN NULL;
    END IF;
    pgvector := joinfit._pgvector_schema();
    FOR s IN SELECT g.*, g.last - g.first + 1 AS size FROM joinfit._graph_sides(chosen) g LOOP
        CONTINUE WHEN s.size < 2000;
        -- Until it has statistics, the planner reads a whole model's keys to find one vertex.
        IF (SELECT reltuples FROM pg_class WHERE oid = 'joinfit.model_vertex'::regclass) < 2000 THEN
            ANALYZE (SKIP_LOCKED) joinfit.model_vertex (version_id, position, vertex, side);
        END IF;
        name := format('nearest_%s_%s', chosen, s.number);
        CONTINUE WHEN pgvector IS NULL OR dim > 2000  -- the most that pgvector indexes
                   OR to_regclass(format('joinfit.%s_index', name)) IS NOT NULL;
        EXECUTE format($sql$
            DROP TABLE IF EXISTS joinfit.%1$s;
            CREATE TABLE joinfit.%1$s (position bigint, embedding %2$s.vector(%3$s));
            ALTER TABLE joinfit.%1$s ALTER embedding SET STORAGE PLAIN, ENABLE ROW LEVEL SECURITY;
            CREATE POLICY visible ON joinfit.%1$s FOR SELECT
            USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = %4$s));
            GRANT SELECT ON joinfit.%1$s TO PUBLIC;
            INSERT INTO joinfit.%1$s SELECT position, embedding FROM joinfit.model_vertex
            WHERE version_id = %4$s AND position BETWEEN %5$s AND %6$s;
            CREATE INDEX %1$s_index ON joinfit.%1$s
            USING ivfflat (embedding %2$s.vector_cosine_ops) WITH (lists = %7$s)
        $sql$, name, pgvector, dim, chosen, s.first, s.last, joinfit._index_lists(s.size));
    END LOOP;
    RETURN NULL;
END
$$;

-- Deferred, since a version and its vertices are written after the model's row.
DROP TRIGGER IF EXISTS build_indexes ON joinfit.model;
CREATE CONSTRAINT TRIGGER build_indexes AFTER INSERT OR UPDATE OF current_version ON joinfit.model
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION joinfit._build_indexes();

-- Drops the indexes of a deleted version.
CREATE OR REPLACE FUNCTION joinfit._drop_indexes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    EXECUTE format('DROP TABLE IF EXISTS joinfit.nearest_%1$s_0, joinfit.nearest_%1$s_1', OLD.id);
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER drop_indexes AFTER DELETE ON joinfit.model_version FOR EACH ROW
WHEN (OLD.model_type IN ('node_embedding', 'node_classifier', 'category_embedding'))
EXECUTE FUNCTION joinfit._drop_indexes();

-- Returns the `k` nearest vertices by a side's index, or no rows if the index cannot say. Each
-- round searches three times as many lists, until the answer stops changing, so that vectors
-- without clusters get the right answer too.
CREATE OR REPLACE FUNCTION joinfit._indexed_nearest(own joinfit.model_vertex, side integer, size bigint, k integer)
RETURNS TABLE (place bigint, score float8)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    pgvector text := joinfit._pgvector_schema();
    name text := format('joinfit.nearest_%s_%s', own.version_id, side);
    lists integer := joinfit._index_lists(size);
    probes integer := ceil(lists * greatest(0.05, (1000 + 10.0 * k) / size));
    users_probes text := current_setting('ivfflat.probes', true);
    places bigint[];
    earlier bigint[];
    scores float8[];
BEGIN
    IF pgvector IS NULL OR to_regclass(name || '_index') IS NULL THEN
        RETURN;
    END IF;
    LOOP
        PERFORM set_config('ivfflat.probes', least(probes, lists)::text, true);
        EXECUTE format(
            'SELECT array_agg(position ORDER BY gap, position), array_agg(1 - gap ORDER BY gap)'
            ' FROM (SELECT position, embedding OPERATOR(%1$s.<=>) $1::%1$s.vector AS gap FROM %2$s'
            '       WHERE position <> $2 ORDER BY gap LIMIT $3) best', pgvector, name)
        INTO places, scores USING own.embedding, own.position, k;
        EXIT WHEN probes >= lists OR cardinality(places) = k AND places = earlier;
        earlier := places;
        probes := 3 * probes;
    END LOOP;
    PERFORM set_config('ivfflat.probes', users_probes, true);
    -- The index leaves out vectors of zeros, whose score is 0.
    IF scores[k] > 0 AND scores[k] <> 'NaN' THEN
        RETURN QUERY SELECT * FROM unnest(places, scores);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION joinfit.index_vectors(model text) RETURNS void LANGUAGE plpgsql STRICT AS $$
DECLARE
    chosen bigint := joinfit._graph_version(model);
BEGIN
    IF joinfit._pgvector_schema() IS NULL THEN
        RAISE undefined_object USING MESSAGE = 'an index needs pgvector: CREATE EXTENSION vector';
    END IF;
    UPDATE joinfit.model m SET current_version = m.current_version
    FROM joinfit.model_version v WHERE v.id = chosen AND m.id = v.model_id;
    IF NOT FOUND THEN
        RAISE insufficient_privilege USING MESSAGE = format('only its owner can index %L', model);
    END IF;
END
$$;
COMMENT ON FUNCTION joinfit.index_vectors IS
'Builds the index of a graph model that was stored before pgvector was installed, at COMMIT.';
