-- Reading graph models in SQL.

-- A hash index, because a B-tree refuses long ids.
CREATE INDEX model_vertex_by_id ON joinfit.model_vertex USING hash (vertex);

-- The current version of a graph model, which must be of type `needed` if that is given.
CREATE FUNCTION joinfit.graph_version(model text, needed text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    chosen bigint := joinfit.version_id(model);
    kind text := (SELECT v.model_type FROM joinfit.model_version v WHERE v.id = chosen);
BEGIN
    IF kind NOT IN ('node_embedding', 'node_classifier', 'category_embedding') OR kind <> needed THEN
        RAISE wrong_object_type USING MESSAGE = format(
            'model %L is a %s, and this needs a %s', model, kind, coalesce(needed, 'graph model'));
    END IF;
    RETURN chosen;
END
$$;

-- The last condition raises the error for a wrong name even when there is no row to compare.
CREATE FUNCTION joinfit.embeddings(model text)
RETURNS TABLE (vertex text, side text, embedding real[])
LANGUAGE sql STABLE PARALLEL SAFE AS $$
SELECT v.vertex, v.side, v.embedding FROM joinfit.model_vertex v
WHERE v.version_id = (SELECT joinfit.graph_version(model))
  AND (SELECT joinfit.graph_version(model)) IS NOT NULL
$$;
