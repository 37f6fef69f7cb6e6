-- Python reads a graph model's vertices from packed arrays. model_vertex is for SQL to read.

WITH blocks AS (
    SELECT version_id, position / 1024 AS block, count(*) AS size, max(cardinality(embedding)) AS dim,
           string_agg(joinfit.packed_text(vertex), '' ORDER BY position) AS ids,
           string_agg(joinfit.packed_text(side), '' ORDER BY position)
               FILTER (WHERE side IS NOT NULL) AS sides,
           string_agg((SELECT string_agg(float4send(x), '') FROM unnest(embedding) x), ''
                      ORDER BY position) AS vectors
    FROM joinfit.model_vertex WHERE version_id IN (SELECT id FROM joinfit.model_version)
    GROUP BY 1, 2
)
INSERT INTO joinfit.model_array
SELECT version_id, name, sum(length(chunk)) OVER (whole ORDER BY block) - length(chunk), dtype,
       CASE dtype WHEN '>f4' THEN ARRAY[sum(size) OVER whole, dim]
                  ELSE ARRAY[sum(length(chunk)) OVER whole] END, chunk
FROM blocks, LATERAL (
    VALUES ('vertices.ids', '|u1', ids), ('vertices.sides', '|u1', sides),
           ('vertices.vectors', '>f4', vectors)) parts (name, dtype, chunk)
WHERE chunk IS NOT NULL
WINDOW whole AS (PARTITION BY version_id, name);

-- A head takes 80 microseconds a vertex here, and far less in NumPy. So a node_classifier's vertices
-- that had no label are stored with those that they get. An older model's are worked out each time.
ALTER TABLE joinfit.model_vertex ADD labels integer[], ADD chances real[];

CREATE FUNCTION joinfit.keeps_labels(version bigint) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    first bigint := (joinfit.stored_integers(version, 'unlabelled', 8, 0, 0))[1];
BEGIN
    RETURN EXISTS (SELECT FROM joinfit.model_vertex v
                   WHERE v.version_id = version AND v.position = first AND v.labels IS NOT NULL);
END
$$;

CREATE OR REPLACE FUNCTION joinfit.predict_vertices(
    model text, vertices anycompatiblearray DEFAULT NULL::text[], all_labels boolean DEFAULT false
) RETURNS TABLE (vertex text, label text, probability float8) LANGUAGE sql STABLE AS $$
WITH head AS MATERIALIZED (
    SELECT * FROM joinfit.stored_head(joinfit.graph_version(model, 'node_classifier'))
), kept AS MATERIALIZED (
    SELECT vertices IS NULL AND all_labels IS NOT TRUE
           AND joinfit.keeps_labels(joinfit.graph_version(model))
)
SELECT v.vertex, (SELECT labels FROM head)[unnest(v.labels)], unnest(v.chances)::float8
FROM joinfit.model_vertex v
WHERE (TABLE kept) AND v.version_id = (SELECT joinfit.graph_version(model, 'node_classifier'))
  AND v.labels IS NOT NULL
UNION ALL
SELECT v.vertex, p.label, p.chance
FROM (
    SELECT v.vertex, v.embedding FROM joinfit.model_vertex v
    WHERE vertices IS NULL AND v.version_id = (SELECT joinfit.graph_version(model))
      AND (v.position IN (SELECT unnest((  -- written so that the planner always hashes it
          SELECT joinfit.stored_integers(joinfit.graph_version(model), 'unlabelled', 8))))) IS TRUE
    UNION ALL
    SELECT * FROM joinfit.named_vectors(joinfit.graph_version(model), vertices::text[])
    WHERE vertices IS NOT NULL
) v, LATERAL (
    SELECT u.*, row_number() OVER (ORDER BY u.chance DESC, u.place) AS rank
    FROM unnest((SELECT labels FROM head), coalesce(
        joinfit.label_chances(v.embedding, (SELECT weights FROM head), (SELECT biases FROM head),
                              (SELECT exclusive FROM head)),
        (SELECT rates FROM head))) WITH ORDINALITY u (label, chance, place)
) p
WHERE NOT (TABLE kept) AND (SELECT labels FROM head) IS NOT NULL
  AND (all_labels OR p.rank = 1 OR p.chance >= (SELECT threshold FROM head))
$$;

CREATE OR REPLACE FUNCTION joinfit.predict_vertices(model text, id text, all_labels boolean DEFAULT false)
RETURNS TABLE (vertex text, label text, probability float8) LANGUAGE sql STABLE AS $$
SELECT * FROM joinfit.predict_vertices(model, ARRAY[id], all_labels)
$$;
