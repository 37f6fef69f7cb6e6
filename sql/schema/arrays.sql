-- Reading a model's numeric arrays, which are stored as chunks of little-endian bytes.

-- Returns the little-endian integer in the four bytes that start at offset `at`.
CREATE OR REPLACE FUNCTION joinfit._word_at(bytes bytea, at integer) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN get_byte(bytes, at) | (get_byte(bytes, at + 1) << 8) | (get_byte(bytes, at + 2) << 16)
       | (get_byte(bytes, at + 3) << 24);

-- Returns the value of the finite float4 that has these bits.
CREATE OR REPLACE FUNCTION joinfit._word_as_float(word integer) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (((word >> 31) | 1) * ((word & 8388607) | least(word & 2139095040, 8388608)))::float8
       * 2::float8 ^ (greatest((word >> 23) & 255, 1) - 150)::float8;

-- Returns the bytes of a stored array from `first` up to `stop`, reading only the chunks needed.
CREATE OR REPLACE FUNCTION joinfit._stored_bytes(
    version bigint, name text, first bigint DEFAULT 0, stop bigint DEFAULT 4611686018427387904
) RETURNS bytea LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN (
        SELECT string_agg(substr(
            a.chunk, greatest(first - a.start, 0)::integer + 1,
            (least(stop, a.start + length(a.chunk)) - greatest(first, a.start))::integer
        ), '' ORDER BY a.start)
        FROM joinfit.model_array a
        WHERE a.version_id = version AND a.name = _stored_bytes.name
          AND a.start < stop AND a.start + length(a.chunk) > first);
END
$$;

-- Returns the elements of a stored float32 array, from `first` to `last`.
CREATE OR REPLACE FUNCTION joinfit._stored_floats(
    version bigint, name text, first bigint DEFAULT 0, last bigint DEFAULT 2147483647
) RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes bytea := joinfit._stored_bytes(version, name, 4 * first, 4 * last + 4);
BEGIN
    RETURN ARRAY(
        SELECT joinfit._word_as_float(word)
        FROM (SELECT joinfit._word_at(bytes, at)
              FROM (SELECT generate_series(0, length(bytes) - 4, 4)) s (at) OFFSET 0) w (word));
END
$$;

-- Returns the elements of a stored array of int32 (`width` 4) or int64 (8), from `first` to `last`.
-- None of them may be negative.
CREATE OR REPLACE FUNCTION joinfit._stored_integers(
    version bigint, name text, width integer, first bigint DEFAULT 0,
    last bigint DEFAULT 1099511627776
) RETURNS bigint[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    bytes bytea := joinfit._stored_bytes(version, name, width * first, width * (last + 1));
BEGIN
    RETURN ARRAY(
        SELECT (joinfit._word_at(bytes, at) & 4294967295)
               + CASE width WHEN 8 THEN joinfit._word_at(bytes, at + 4)::bigint << 32 ELSE 0 END
        FROM (SELECT generate_series(0, length(bytes) - width, width)) s (at));
END
$$;
