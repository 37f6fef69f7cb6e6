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
