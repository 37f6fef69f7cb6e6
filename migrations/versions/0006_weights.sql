-- Weights as packed bytes, which are written and read many times faster than arrays of texts.
-- engine/registry/weights.py explains the blocks.

-- Packed texts are UTF-8, with a zero byte after each, and the byte ff for NULL.
CREATE FUNCTION joinfit.packed_text(value text) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(convert_to(value, 'UTF8'), E'\\xff'::bytea) || E'\\x00'::bytea;

-- In the escape format, but with no doubled backslash that could pass for the start of \000.
CREATE FUNCTION joinfit.escaped(packed bytea) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN replace(encode(packed, 'escape'), E'\\\\', E'\\134');

CREATE FUNCTION joinfit.unpacked_texts(packed bytea) RETURNS text[]
LANGUAGE sql STABLE PARALLEL SAFE
RETURN ARRAY(SELECT convert_from(decode(unnest(
    trim_array(string_to_array(joinfit.escaped(packed), E'\\000', E'\\377'), sign(length(packed))::int)
), 'escape'), 'UTF8'));

-- The big-endian integer in the eight bytes of element `place`, from 0.
CREATE FUNCTION joinfit.bits_at(bytes bytea, place integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN get_byte(bytes, 8 * place)::bigint << 56 | (get_byte(bytes, 8 * place + 1)::bigint << 48)
    | (get_byte(bytes, 8 * place + 2)::bigint << 40) | (get_byte(bytes, 8 * place + 3)::bigint << 32)
    | (get_byte(bytes, 8 * place + 4)::bigint << 24) | (get_byte(bytes, 8 * place + 5) << 16)
    | (get_byte(bytes, 8 * place + 6) << 8) | get_byte(bytes, 8 * place + 7);

-- The finite float8 that has these bits. No step rounds.
CREATE FUNCTION joinfit.bits_as_float(bits bigint) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ((bits & 4503599627370495) | least(bits & 9218868437227405312, 4503599627370496))::float8
    / (((bits >> 63) | 1) * 4503599627370496)::float8
    * 2::float8 ^ (greatest((bits >> 52) & 2047, 1) - 1023)::float8;

ALTER TABLE joinfit.model_weight_block RENAME TO old_weight_block;
ALTER INDEX joinfit.model_weight_block_pkey RENAME TO old_weight_block_pkey;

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
ALTER TABLE joinfit.model_weight_block
    ALTER features SET STORAGE EXTERNAL, ALTER categories SET STORAGE EXTERNAL,
    ALTER weights SET STORAGE EXTERNAL, ALTER reals SET STORAGE EXTERNAL;
CREATE INDEX model_weight_block_by_key ON joinfit.model_weight_block (version_id, number, first)
WHERE number IS NOT NULL;

INSERT INTO joinfit.model_weight_block (version_id, start, features, categories, weights)
SELECT version_id, min(position), string_agg(joinfit.packed_text(feature), '' ORDER BY position),
       string_agg(joinfit.packed_text(category), '' ORDER BY position),
       string_agg(float8send(weight), '' ORDER BY position)
FROM joinfit.model_weight GROUP BY version_id, position / 128;

-- Keys were dealt into pages by a hash. Each was a table's number, and then its levels as JSON.
INSERT INTO joinfit.model_weight_block
    (version_id, start, features, categories, number, first, width, reals)
SELECT version_id, -row_number() OVER (PARTITION BY version_id), '',
       string_agg(key || E'\\x00'::bytea, '' ORDER BY key) FILTER (WHERE i = 1), number,
       (array_agg(head ORDER BY key))[1], max(i), array_agg(value ORDER BY key, i)
FROM (
    SELECT *, dense_rank() OVER (PARTITION BY version_id, number ORDER BY head)
    FROM (
        SELECT p.version_id, part[1]::integer AS number, key, substr(key, 1, 512) AS head,
               p.reals[p.starts[at] : p.starts[at + 1] - 1] AS own
        FROM joinfit.model_page p, unnest(p.keys) WITH ORDINALITY AS keys (whole, at),
             regexp_match(whole, '^([0-9]{1,9})(.*)$') part,
             rtrim(joinfit.packed_text(
                 CASE WHEN part[2] ~ E'^(null|"([^"\\\\]|\\\\.)*")$' THEN part[2]::json #>> '{}'
                      ELSE part[2] END), E'\\x00'::bytea) key
        WHERE p.page < 0) listed
) ranked, unnest(own) WITH ORDINALITY AS reals (value, i)
GROUP BY version_id, number, dense_rank / 64;
DELETE FROM joinfit.model_page WHERE page < 0;
ALTER TABLE joinfit.model_page DROP keys, DROP starts;

CREATE OR REPLACE VIEW joinfit.model_weight WITH (security_invoker) AS
SELECT version_id, start + place AS position, joinfit.bits_as_float(bits) AS weight, feature, category
FROM joinfit.model_weight_block, LATERAL (
    SELECT place, joinfit.bits_at(own, place) AS bits, coalesce(feature, only_one) AS feature, category
    FROM (SELECT generate_series(0, length(own) / 8 - 1) AS place, own, unnest(names) AS feature,
                 names[1] AS only_one, unnest(joinfit.unpacked_texts(categories)) AS category
          FROM (SELECT weights || '' AS own, joinfit.unpacked_texts(features) AS names OFFSET 0) block
    ) listed OFFSET 0
) unpacked
WHERE start >= 0;
DROP TABLE joinfit.old_weight_block;

ALTER TABLE joinfit.model_weight_block ENABLE ROW LEVEL SECURITY;
CREATE POLICY visible ON joinfit.model_weight_block FOR SELECT
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
CREATE POLICY owner_adds ON joinfit.model_weight_block FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
CREATE POLICY owner_deletes ON joinfit.model_weight_block FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));
GRANT SELECT, DELETE, INSERT ON joinfit.model_weight_block TO PUBLIC;

CREATE OR REPLACE FUNCTION joinfit.delete_version_parts() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM joinfit.model_weight_block WHERE version_id = OLD.id;
    DELETE FROM joinfit.model_vertex WHERE version_id = OLD.id;
    DELETE FROM joinfit.model_array WHERE version_id = OLD.id;
    RETURN OLD;
END
$$;

DROP FUNCTION IF EXISTS joinfit.paged;

-- The numbers that a scorer's table has for a level, or NULL. In a table of several categories,
-- `level` is the JSON of each, end to end.
CREATE FUNCTION joinfit.paged(version bigint, number integer, level text) RETURNS float8[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    key bytea := joinfit.packed_text(level);
    b record;
    at integer;
    before text;
    bits bigint;
BEGIN
    SELECT w.categories, w.weights, w.width, w.reals INTO b FROM joinfit.model_weight_block w
    WHERE w.version_id = version AND w.number = paged.number AND w.first < key
    ORDER BY w.first DESC LIMIT 1;
    at := position(E'\\x00'::bytea || key IN E'\\x00'::bytea || b.categories);
    IF coalesce(at, 0) = 0 THEN
        RETURN NULL;
    END IF;
    before := joinfit.escaped(substr(b.categories, 1, at - 1));
    at := octet_length(before) - octet_length(replace(before, E'\\000', '000'));
    IF b.weights IS NULL THEN
        RETURN b.reals[at * b.width + 1 : (at + 1) * b.width];
    END IF;
    bits := joinfit.bits_at(b.weights, at);
    RETURN ARRAY[joinfit.bits_as_float(bits)];
END
$$;
