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
