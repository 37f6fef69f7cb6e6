-- Reading a row's features, as planner/values.py reads a query's.

-- Returns the name of a type, or of a domain's base type. Any enum is 'text', and any pgvector type
-- is 'real[]'.
CREATE OR REPLACE FUNCTION joinfit._base_type(type oid) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
BEGIN
    IF type < 10000 THEN
        RETURN type::regtype::text;
    END IF;
    RETURN (
        SELECT CASE WHEN typtype = 'd' THEN joinfit._base_type(typbasetype)
                    WHEN typtype = 'e' THEN 'text'
                    WHEN typtype = 'c' OR typname = 'hstore' THEN 'record'
                    WHEN typname IN ('vector', 'halfvec') THEN 'real[]'
                    ELSE type::regtype::text END
        FROM pg_catalog.pg_type WHERE oid = type);
END
$$;

-- Returns the family of a base type, as engine/scoring/inputs/compatibility.py does.
CREATE OR REPLACE FUNCTION joinfit._family(base text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    family text := CASE
        WHEN base IN ('numeric', 'integer', 'bigint', 'smallint') THEN 'decimal'
        WHEN base LIKE '%[]' AND rtrim(base, '[]')
            IN ('double precision', 'real', 'numeric', 'integer', 'bigint', 'smallint') THEN 'array'
        WHEN base IN ('text', 'date', 'interval', 'money') THEN base
        WHEN base = 'double precision' THEN 'float8'
        WHEN base = 'real' THEN 'float4'
        WHEN base = 'boolean' THEN 'bool'
        WHEN base = 'character' THEN 'bpchar'
        WHEN base = 'timestamp with time zone' THEN 'timestamptz'
        WHEN base = 'timestamp without time zone' THEN 'timestamp' END;
BEGIN
    IF family IS NULL THEN  -- a query costs more than all the tests above
        SELECT CASE WHEN typcategory = 'S' OR typname = 'char' THEN 'text' ELSE typname END
        INTO family FROM pg_catalog.pg_type WHERE oid = base::regtype;
    END IF;
    RETURN family;
END
$$;

-- Returns a column's base type, or raises an error if the model does not accept it. `kind` is an
-- array of the families that it accepts, or names a kind of types. Then a number and the kind `also`
-- may stand for each other, and a type's own name accepts only that type.
CREATE OR REPLACE FUNCTION joinfit._checked_type(name text, type oid, kind text, also text) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    base text := joinfit._base_type(type);
    family text := joinfit._family(base);
    given text;
BEGIN
    IF starts_with(kind, '{') THEN
        -- _as_level has a better message for the types that it cannot read.
        IF family = ANY (kind::text[]) OR also = 'text' AND family IN ('array', 'record') THEN
            RETURN base;
        END IF;
        kind := coalesce((kind::text[])[1], 'another type');
    ELSE
        given := CASE
            WHEN family IN ('decimal', 'float8', 'float4', 'money') THEN 'number'
            WHEN family IN ('date', 'timestamp', 'timestamptz') THEN 'instant'
            WHEN family IN ('interval', 'time', 'timetz') THEN 'duration'
            WHEN family = 'bool' THEN 'boolean'
            WHEN family = 'array' THEN 'array'
            ELSE 'text' END;
        IF kind IN (given, base) OR ARRAY[given, kind] <@ ARRAY['number', also] THEN
            RETURN base;
        END IF;
    END IF;
    RAISE datatype_mismatch USING MESSAGE = format(
        'column "%s" is %s, but the model was trained on a column of the kind %L: cast it',
        name, type::regtype, kind);
END
$$;

-- Raises an error if this session would give a column's values another meaning than training did.
-- `settings` has, for each column, the results of the probes in planner/level_settings.py.
CREATE OR REPLACE FUNCTION joinfit._check_settings(settings json) RETURNS void
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    message text := (
        SELECT format('column "%s" depends on %s, which gave %s in training: SET it as it was then',
                      name, setting, trained)
        FROM json_each(settings) columns (name, own), json_each_text(own) probes (setting, trained)
        WHERE trained <> CASE
            WHEN setting = 'DateStyle' THEN make_date(2001, 2, 3)::text
            WHEN setting = 'lc_monetary' THEN (-1234.5)::money::text
            WHEN setting = 'lc_monetary''s decimal places' THEN scale(1::money::numeric)::text
            WHEN setting IN ('IntervalStyle', 'TimeZone', 'bytea_output') THEN current_setting(setting)
            END
        LIMIT 1);
BEGIN
    IF message IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = message;
    END IF;
END
$$;

-- Returns the number that a model sees for a value, given the value's text and type.
CREATE OR REPLACE FUNCTION joinfit._as_number(value text, type text) RETURNS float8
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

-- Returns the level of a category that a model sees for a value, given its text and type.
CREATE OR REPLACE FUNCTION joinfit._as_level(name text, value text, type text) RETURNS text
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
        WHEN type = 'bytea' THEN E'\\x' || encode(value::bytea, 'hex')
        WHEN type = 'inet' THEN value::inet::text
        ELSE value END;
END
$$;

-- Returns a row's numeric features, and the level of each category as JSON. Names and values come
-- from the row's JSON form. That does not tell a real from a float8, so the types come from its
-- binary form.
CREATE OR REPLACE FUNCTION joinfit._features(
    item anyelement, columns text[], kinds text[], lengths integer[], count integer,
    OUT numbers float8[], OUT levels text[]
) LANGUAGE plpgsql STABLE PARALLEL SAFE SET extra_float_digits = 1 AS $$
DECLARE
    -- Each column is its type, its length (-1 for NULL), and its bytes.
    packed bytea := record_send(item);
    float8_head CONSTANT bytea := E'\\x000002bd00000008';
    at integer := 4;
    names text[] COLLATE "C";
    texts text[];
    type integer;
    c integer := 1;  -- the column
    i integer := 0;  -- its feature
    run integer;
    in_order boolean := true;
    bound integer := 0;  -- features that have had a value
    own float8[];
BEGIN
    SELECT array_agg(key), array_agg(value) INTO names, texts
    FROM json_each_text(row_to_json(item));
    numbers := array_fill('NaN'::float8, ARRAY[count]);
    levels := array_fill(NULL::text, ARRAY[cardinality(columns) - count]);
    WHILE c <= cardinality(names) LOOP
        type := get_byte(packed, at) << 24 | (get_byte(packed, at + 1) << 16)
            | (get_byte(packed, at + 2) << 8) | get_byte(packed, at + 3);
        i := CASE WHEN columns[i + 1] = names[c] AND lengths[i + 1] = 0 THEN i + 1
                  ELSE array_position(columns, names[c]) END;
        -- A statement costs more than its arithmetic, so float8s in the model's order go together.
        IF type = 701 AND in_order AND i < count AND columns[i + 1] = names[c + 1]
                AND texts[c] IS NOT NULL THEN
            FOR k IN 1 .. count - i + 1 LOOP
                IF substr(packed, at + 16 * k + 1, 8) <> float8_head OR k > count - i THEN
                    run := k;
                    EXIT;
                END IF;
            END LOOP;
            in_order := names[c : c + run - 1] = columns[i : i + run - 1]
                AND 'number' = ALL (kinds[i : i + run - 1]);
            CONTINUE WHEN NOT in_order;
            numbers[i : i + run - 1] := texts[c : c + run - 1]::float8[];
            at := at + 16 * run;
            c := c + run;
            i := i + run - 1;
            bound := bound + run;
            CONTINUE;
        END IF;

        at := at + 8 + greatest(0, get_byte(packed, at + 4) << 24 | (get_byte(packed, at + 5) << 16)
                                   | (get_byte(packed, at + 6) << 8) | get_byte(packed, at + 7));
        -- The first two branches are shortcuts for the built-in numbers, and for usual levels.
        IF type IN (701, 23, 700, 1700, 20, 21) AND i <= count AND kinds[i] = 'number' THEN
            numbers[i] := CASE type WHEN 700 THEN texts[c]::real ELSE texts[c]::float8 END;
        ELSIF i > count AND (CASE
                WHEN type IN (25, 1043) THEN starts_with(kinds[i], '{text,') OR kinds[i] = 'text'
                WHEN type IN (23, 20, 21) THEN starts_with(kinds[i], '{decimal') OR kinds[i] = 'number'
                WHEN type = 2950 THEN kinds[i] IN ('{uuid}', 'text')
                WHEN type = 16 THEN kinds[i] IN ('{bool}', 'boolean') END) THEN
            levels[i - count] := coalesce(to_json(texts[c])::text, 'null');
        ELSIF i IS NULL THEN
            bound := bound - 1;
        ELSIF i > count THEN
            levels[i - count] := coalesce(to_json(joinfit._as_level(
                names[c], texts[c], joinfit._checked_type(names[c], type, kinds[i], 'text')
            ))::text, 'null');
        ELSIF lengths[i] = 0 THEN
            numbers[i] := joinfit._as_number(
                texts[c], joinfit._checked_type(names[c], type, kinds[i], 'boolean'));
        ELSE
            own := CASE joinfit._checked_type(names[c], type, kinds[i], 'boolean')
                WHEN 'real[]' THEN translate(texts[c], '[]', '{}')::real[]::float8[]
                ELSE translate(texts[c], '[]', '{}')::float8[] END;
            IF array_ndims(own) > 1 OR cardinality(own) <> lengths[i] THEN
                RAISE data_exception USING MESSAGE = format(
                    'column "%s" holds an array of %s, which is not a list of %s', names[c],
                    CASE WHEN array_ndims(own) > 1 THEN 'several dimensions' ELSE 'another length' END,
                    lengths[i]);
            END IF;
            numbers[i : i + lengths[i] - 1] :=
                coalesce(own, array_fill(NULL::float8, ARRAY[lengths[i]]));
            bound := bound + lengths[i] - 1;
        END IF;
        bound := bound + 1;
        c := c + 1;
    END LOOP;

    IF bound <> cardinality(columns) OR array_position(levels, NULL) IS NOT NULL
            OR 'Infinity' <= ANY (numbers) OR '-Infinity' = ANY (numbers) THEN
        RAISE data_exception USING MESSAGE = (
            SELECT format(CASE
                WHEN times = 0 THEN 'the row has no column "%s", which the model needs'
                WHEN times > 1 THEN 'the row has several columns called "%s": name them apart'
                ELSE 'column "%s" holds NaN or infinity: filter the row out, or make it NULL'
                END, name)
            FROM unnest(columns, numbers) AS features (name, number),
                 coalesce(cardinality(array_positions(names, name)), 0) times
            WHERE times <> 1 OR abs(number) >= 'Infinity' LIMIT 1);
    END IF;
END
$$;
