-- Reading weights, which are stored in blocks of packed bytes. engine/registry/weights.py explains
-- the blocks.

-- Returns a text in packed form: UTF-8, or the byte ff for NULL, and then a zero byte.
CREATE OR REPLACE FUNCTION joinfit._packed_text(value text) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(convert_to(value, 'UTF8'), E'\\xff'::bytea) || E'\\x00'::bytea;

-- Returns bytes in the escape format, with no doubled backslash that could pass for the start of an
-- escaped zero byte.
CREATE OR REPLACE FUNCTION joinfit._escaped(packed bytea) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN replace(encode(packed, 'escape'), E'\\\\', E'\\134');

-- Returns the texts in a run of packed texts.
CREATE OR REPLACE FUNCTION joinfit._unpacked_texts(packed bytea) RETURNS text[]
LANGUAGE sql STABLE PARALLEL SAFE
RETURN ARRAY(SELECT convert_from(decode(unnest(
    trim_array(string_to_array(joinfit._escaped(packed), E'\\000', E'\\377'), sign(length(packed))::int)
), 'escape'), 'UTF8'));

-- Returns the big-endian eight-byte integer at index `place`, counted from 0.
CREATE OR REPLACE FUNCTION joinfit._bits_at(bytes bytea, place integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN get_byte(bytes, 8 * place)::bigint << 56 | (get_byte(bytes, 8 * place + 1)::bigint << 48)
    | (get_byte(bytes, 8 * place + 2)::bigint << 40) | (get_byte(bytes, 8 * place + 3)::bigint << 32)
    | (get_byte(bytes, 8 * place + 4)::bigint << 24) | (get_byte(bytes, 8 * place + 5) << 16)
    | (get_byte(bytes, 8 * place + 6) << 8) | get_byte(bytes, 8 * place + 7);

-- Returns the finite float8 that has these bits. No step rounds.
CREATE OR REPLACE FUNCTION joinfit._bits_as_float(bits bigint) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((bits & 4503599627370495) | least(bits & 9218868437227405312, 4503599627370496))::float8
    / (((bits >> 63) | 1) * 4503599627370496)::float8
    * 2::float8 ^ (greatest((bits >> 52) & 2047, 1) - 1023)::float8;

CREATE OR REPLACE VIEW joinfit.model_weight WITH (security_invoker) AS
SELECT version_id, start + place AS position, joinfit._bits_as_float(bits) AS weight, feature, category
FROM joinfit.model_weight_block, LATERAL (
    SELECT place, joinfit._bits_at(own, place) AS bits, coalesce(feature, only_one) AS feature, category
    FROM (SELECT generate_series(0, length(own) / 8 - 1) AS place, own, unnest(names) AS feature,
                 names[1] AS only_one, unnest(joinfit._unpacked_texts(categories)) AS category
          FROM (SELECT weights || '' AS own, joinfit._unpacked_texts(features) AS names OFFSET 0) block
    ) listed OFFSET 0
) unpacked
WHERE start >= 0;
COMMENT ON VIEW joinfit.model_weight IS
'Every weight of every version that you can see. joinfit.weights gives those of one model.';

-- Returns the numbers that a scorer's look-up table has for a level, or NULL if it has none. In a
-- table of several categories, `level` is the JSON of each, end to end.
CREATE OR REPLACE FUNCTION joinfit._paged(version bigint, number integer, level text) RETURNS float8[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    key bytea := joinfit._packed_text(level);
    b record;
    at integer;
    before text;
    bits bigint;
BEGIN
    SELECT w.categories, w.weights, w.width, w.reals INTO b FROM joinfit.model_weight_block w
    WHERE w.version_id = version AND w.number = _paged.number AND w.first < key
    ORDER BY w.first DESC LIMIT 1;
    at := position(E'\\x00'::bytea || key IN E'\\x00'::bytea || b.categories);
    IF coalesce(at, 0) = 0 THEN
        RETURN NULL;
    END IF;
    before := joinfit._escaped(substr(b.categories, 1, at - 1));
    at := octet_length(before) - octet_length(replace(before, E'\\000', '000'));
    IF b.weights IS NULL THEN
        RETURN b.reals[at * b.width + 1 : (at + 1) * b.width];
    END IF;
    bits := joinfit._bits_at(b.weights, at);
    RETURN ARRAY[joinfit._bits_as_float(bits)];
END
$$;

CREATE OR REPLACE FUNCTION joinfit.weights(model text)
RETURNS TABLE (feature text, category text, weight float8, output text)
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    version_of bigint := joinfit._version_id(model);
    names text[];
    ends bigint[];
BEGIN
    SELECT array_agg(name ORDER BY i), array_agg(total ORDER BY i) INTO names, ends
    FROM (SELECT i, run ->> 0, sum((run ->> 1)::bigint) OVER (ORDER BY i)
          FROM joinfit.model_version v,
               json_array_elements(v.parameters -> 'weight_runs') WITH ORDINALITY AS runs (run, i)
          WHERE v.id = version_of AND json_typeof(v.parameters -> 'weight_runs') = 'array'
    ) runs (i, name, total);
    RETURN QUERY
    SELECT w.feature, w.category, w.weight, names[width_bucket(w.position, ends) + 1]
    FROM joinfit.model_weight w WHERE w.version_id = version_of ORDER BY w.position;
    IF NOT FOUND AND EXISTS (SELECT FROM joinfit.model_vertex WHERE version_id = version_of) THEN
        RAISE wrong_object_type USING
            MESSAGE = format('model %L is a graph model, and has no weights', model),
            HINT = 'joinfit.embeddings gives its vectors.';
    END IF;
END
$$;
COMMENT ON FUNCTION joinfit.weights IS
'Lists the weights of a model, by feature and category.';
