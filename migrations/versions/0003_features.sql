-- Reading a row's features, as planner/values.py reads a query's.

-- The name of a type, or of a domain's base. Any enum is 'text', and any pgvector is 'real[]'.
CREATE FUNCTION joinfit.base_type(type oid) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF type < 10000 THEN
        RETURN type::regtype::text;
    END IF;
    RETURN (
        SELECT CASE WHEN typtype = 'd' THEN joinfit.base_type(typbasetype)
                    WHEN typtype = 'e' THEN 'text'
                    WHEN typtype = 'c' OR typname = 'hstore' THEN 'record'
                    WHEN typname IN ('vector', 'halfvec') THEN 'real[]'
                    ELSE type::regtype::text END
        FROM pg_catalog.pg_type WHERE oid = type);
END
$$;

-- The base type of a column, if it is of the kind that the model was trained on. A number may
-- stand for `also`, and `also` for a number.
CREATE FUNCTION joinfit.checked_type(name text, type oid, kind text, also text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    base text := joinfit.base_type(type);
    given text := CASE
        WHEN rtrim(base, '[]')
                IN ('double precision', 'real', 'numeric', 'integer', 'bigint', 'smallint')
            THEN CASE WHEN base LIKE '%[]' THEN 'array' ELSE 'number' END
        WHEN base LIKE '%[]' THEN 'text'
        WHEN base = 'money' THEN 'number'
        WHEN base = 'boolean' THEN 'boolean'
        WHEN base = 'date' OR base LIKE 'timestamp with%' THEN 'instant'
        WHEN base = 'interval' OR base LIKE 'time with%' THEN 'duration'
        ELSE 'text' END;
BEGIN
    IF given <> kind AND NOT ARRAY[given, kind] <@ ARRAY['number', also] THEN
        RAISE datatype_mismatch USING MESSAGE = format(
            'column "%s" is %s, but the model was trained on a column of the kind %L: cast it',
            name, type::regtype, kind);
    END IF;
    RETURN base;
END
$$;

CREATE FUNCTION joinfit.as_number(value text, type text) RETURNS float8
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN CASE type
        WHEN 'real' THEN value::real::float8
        WHEN 'timestamp with time zone' THEN date_part('epoch', value::timestamptz)
        WHEN 'timestamp without time zone' THEN date_part('epoch', value::timestamp)
        WHEN 'date' THEN date_part('epoch', value::date)
        WHEN 'interval' THEN date_part('epoch', value::interval)
        WHEN 'time without time zone' THEN date_part('epoch', value::time)
        WHEN 'time with time zone' THEN date_part('epoch', value::timetz)
        WHEN 'boolean' THEN value::boolean::integer
        WHEN 'money' THEN value::money::numeric::float8
        ELSE value::float8 END;
END
$$;

CREATE FUNCTION joinfit.as_level(name text, value text, type text) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF type LIKE '%[]' OR type IN ('json', 'jsonb', 'record') THEN
        RAISE datatype_mismatch USING MESSAGE = format(
            'column "%s" is %s, whose levels only to_sql and predict_into can read', name, type);
    END IF;
    RETURN CASE
        WHEN type = 'character' THEN rtrim(value, ' ')
        WHEN type = 'numeric' THEN trim_scale(value::numeric)::text
        WHEN type IN ('real', 'double precision') AND value = '-0' THEN '0'
        WHEN type = 'timestamp with time zone'
            THEN to_json(value::timestamptz AT TIME ZONE 'UTC') #>> '{}' || 'Z'
        WHEN type = 'interval' THEN trim_scale(extract(epoch FROM value::interval))::text
        WHEN type = 'inet' THEN value::inet::text
        ELSE value END;
END
$$;
