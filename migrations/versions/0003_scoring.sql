-- Scoring table models from any client. engine/scoring/sql/pages.py writes the two tables, and
-- explains them. Nothing that a model's owner stores is ever run as SQL.

-- Tables -----------------------------------------------------------------------------------------

CREATE TABLE joinfit.model_scorer (
    version_id bigint PRIMARY KEY REFERENCES joinfit.model_version ON DELETE CASCADE,
    link text NOT NULL,
    classes text[],
    positive integer,
    cut float8,
    outputs integer NOT NULL,
    numbers integer NOT NULL,
    columns text[] NOT NULL,
    kinds text[] NOT NULL,
    lengths integer[] NOT NULL,
    keys text[] NOT NULL,
    starts integer[] NOT NULL,
    reals float8[] NOT NULL,
    key_pages integer NOT NULL,
    fills float8[],
    squared boolean,
    term_categories integer[],
    term_ends integer[],
    targets integer[],
    factors integer[],
    centres float8[],
    radix bigint,
    page_states bigint,
    roots bigint[],
    cuts float8[],
    cut_ends integer[]
) WITH (toast_tuple_target = 8160);

CREATE TABLE joinfit.model_page (
    version_id bigint REFERENCES joinfit.model_version ON DELETE CASCADE,
    page integer,
    reals float8[] NOT NULL,
    keys text[],
    starts integer[],
    bounds float8[],
    targets bigint[],
    PRIMARY KEY (version_id, page)
) WITH (toast_tuple_target = 8160);

-- They are read for each row that is scored, so they are never compressed.
ALTER TABLE joinfit.model_scorer
    ALTER reals SET STORAGE EXTERNAL, ALTER targets SET STORAGE EXTERNAL,
    ALTER factors SET STORAGE EXTERNAL, ALTER centres SET STORAGE EXTERNAL,
    ALTER cuts SET STORAGE EXTERNAL;
ALTER TABLE joinfit.model_page
    ALTER reals SET STORAGE EXTERNAL, ALTER bounds SET STORAGE EXTERNAL,
    ALTER targets SET STORAGE EXTERNAL;

ALTER TABLE joinfit.model_scorer ENABLE ROW LEVEL SECURITY;
CREATE POLICY visible ON joinfit.model_scorer FOR SELECT
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
CREATE POLICY owner_adds ON joinfit.model_scorer FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));

ALTER TABLE joinfit.model_page ENABLE ROW LEVEL SECURITY;
CREATE POLICY visible ON joinfit.model_page FOR SELECT
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
CREATE POLICY owner_adds ON joinfit.model_page FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));

GRANT SELECT, INSERT ON joinfit.model_scorer, joinfit.model_page TO PUBLIC;

-- The models that are already stored are all linear_reg, whose weights are the intercept, the
-- numbers', and then the levels'.
INSERT INTO joinfit.model_scorer (
    version_id, link, outputs, numbers, columns, kinds, lengths, keys, starts, reals, key_pages,
    fills, squared, term_categories, term_ends, targets, factors, centres)
SELECT v.id, 'identity', 1, n, f.columns, f.kinds, f.lengths,
       '1'::text || w.keys, 1 || ARRAY(SELECT generate_series(n + 2, cardinality(w.reals) + 1)),
       w.reals, 0,
       ARRAY(SELECT json_array_elements_text(v.parameters -> 'means')::float8), false,
       ARRAY(SELECT ARRAY[generate_series(0, c)]), ARRAY(SELECT generate_series(n + 1, n + c + 1)),
       array_fill(1, ARRAY[n + c + 1]),
       ARRAY(SELECT generate_series(0, n)) || array_fill(0, ARRAY[c]),
       array_fill(0::float8, ARRAY[n + c + 1])
FROM joinfit.model_version v,
LATERAL (SELECT (v.parameters #> '{features,numbers}')::jsonb - 0 AS numbers,
                (v.parameters #> '{features,categories}')::jsonb AS categories) listed,
LATERAL (SELECT jsonb_array_length(numbers) AS n, jsonb_array_length(categories) AS c) sizes,
LATERAL (
    SELECT coalesce(array_agg(feature ->> 'column' ORDER BY i), '{}') AS columns,
           coalesce(array_agg(feature ->> 'kind' ORDER BY i), '{}') AS kinds,
           coalesce(array_agg((feature ->> 'length')::int ORDER BY i), '{}') AS lengths
    FROM jsonb_array_elements(numbers || categories) WITH ORDINALITY AS features (feature, i)) f,
LATERAL (
    SELECT array_agg(weight ORDER BY position) AS reals,
           array_agg(array_position(f.columns, feature) - n + 1
                     || coalesce(to_json(category)::text, 'null') ORDER BY position)
               FILTER (WHERE position > n) AS keys
    FROM joinfit.model_weight WHERE version_id = v.id) w
WHERE v.model_type = 'linear_reg';

-- Reading a row, as planner/values.py reads a column ----------------------------------------------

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
        WHEN rtrim(base, '[]') IN ('double precision', 'real', 'numeric', 'integer', 'bigint', 'smallint')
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

-- A row's numbers, and each of its levels as JSON. Names and values come from its JSON form. That
-- does not tell a real from a float8, so the types come from its binary form.
CREATE FUNCTION joinfit.features(
    item anyelement, columns text[], kinds text[], lengths integer[], count integer,
    OUT numbers float8[], OUT levels text[]
) LANGUAGE plpgsql STABLE PARALLEL SAFE SET extra_float_digits = 1 AS $$
DECLARE
    packed bytea := record_send(item);
    names text[] COLLATE "C";
    texts text[];
    types integer[];
    repeats boolean;
    at integer := 4;
    name text COLLATE "C";
    type text;
    own float8[];
BEGIN
    SELECT array_agg(key), array_agg(value), count(*) > count(DISTINCT key COLLATE "C")
    INTO names, texts, repeats FROM json_each_text(row_to_json(item));
    FOR i IN 1 .. coalesce(cardinality(names), 0) LOOP
        types[i] := get_byte(packed, at) << 24 | (get_byte(packed, at + 1) << 16)
            | (get_byte(packed, at + 2) << 8) | get_byte(packed, at + 3);
        at := at + 8 + greatest(0, get_byte(packed, at + 4) << 24 | (get_byte(packed, at + 5) << 16)
            | (get_byte(packed, at + 6) << 8) | get_byte(packed, at + 7));
    END LOOP;

    at := 0;
    numbers := '{}';
    levels := '{}';
    FOR i IN 1 .. cardinality(columns) LOOP
        name := columns[i];
        CONTINUE WHEN lengths[i] > 0 AND name = columns[i - 1];  -- it came with the first element
        at := CASE WHEN names[at + 1] = name THEN at + 1 ELSE array_position(names, name) END;
        IF at IS NULL THEN
            RAISE undefined_column USING MESSAGE = format(
                'the row has no column "%s", which the model needs', name);
        ELSIF repeats AND cardinality(array_positions(names, name)) > 1 THEN
            RAISE ambiguous_column USING MESSAGE = format(
                'the row has several columns called "%s": name them apart with AS', name);
        ELSIF i > count THEN
            levels[i - count] := coalesce(to_json(CASE
                WHEN types[at] IN (25, 1043, 23) AND kinds[i] IN ('text', 'number') THEN texts[at]
                ELSE joinfit.as_level(
                    name, texts[at], joinfit.checked_type(name, types[at], kinds[i], 'text'))
                END)::text, 'null');
        ELSIF types[at] IN (701, 23, 1700, 20, 21) AND kinds[i] = 'number' THEN
            numbers[i] := texts[at]::float8;
        ELSIF types[at] = 700 AND kinds[i] = 'number' THEN
            numbers[i] := texts[at]::real;
        ELSIF lengths[i] = 0 THEN
            numbers[i] := joinfit.as_number(
                texts[at], joinfit.checked_type(name, types[at], kinds[i], 'boolean'));
        ELSE
            type := joinfit.checked_type(name, types[at], kinds[i], 'boolean');
            own := CASE WHEN type = 'real[]' THEN translate(texts[at], '[]', '{}')::real[]::float8[]
                        ELSE translate(texts[at], '[]', '{}')::float8[] END;
            IF array_ndims(own) > 1 OR cardinality(own) <> lengths[i] THEN
                RAISE data_exception USING MESSAGE = format(
                    'column "%s" holds an array that is not a list of %s', name, lengths[i]);
            END IF;
            numbers := numbers || coalesce(own, array_fill(NULL::float8, ARRAY[lengths[i]]));
        END IF;
    END LOOP;

    IF 'Infinity' <= ANY (numbers) OR '-Infinity' = ANY (numbers) THEN
        RAISE data_exception USING MESSAGE = format(
            'column "%s" holds NaN or infinity: filter those rows out, or make the values NULL',
            columns[least(array_position(numbers, 'NaN'), array_position(numbers, 'Infinity'),
                          array_position(numbers, '-Infinity'))]);
    END IF;
END
$$;

-- Scoring ----------------------------------------------------------------------------------------

-- The numbers that a model keeps under a key, or NULL.
CREATE FUNCTION joinfit.paged(version bigint, pages integer, key text) RETURNS float8[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    hash bytea := sha256(convert_to(key, 'UTF8'));
    wanted integer := -1 - (get_byte(hash, 0) << 16 | (get_byte(hash, 1) << 8) | get_byte(hash, 2)) % pages;
BEGIN
    RETURN (
        SELECT p.reals[p.starts[at] : p.starts[at + 1] - 1]
        FROM joinfit.model_page p, array_position(p.keys, key COLLATE "C") at
        WHERE p.version_id = version AND p.page = wanted);
END
$$;

CREATE FUNCTION joinfit.polynomial_scores(m joinfit.model_scorer, numbers float8[], levels text[])
RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    -- A variable holds an array unpacked. A field would be fetched again for each subscript.
    reals float8[] := m.reals;
    fills float8[] := m.fills;
    targets integer[] := m.targets;
    factors integer[] := m.factors;
    centres float8[] := m.centres;
    categories integer[] := m.term_categories;
    keys text[] COLLATE "C" := m.keys;
    entries integer := cardinality(targets);
    degree integer := cardinality(factors) / greatest(entries, 1);
    x float8[] := '[0:0]={1}';  -- then the numbers; at -i is whether number i is NULL
    sums float8[] := array_fill(0::float8, ARRAY[m.outputs]);
    done integer := 0;
    key text;
    at integer;
    weights float8[];
    product float8;
BEGIN
    FOR i IN 1 .. m.numbers LOOP
        x[i] := coalesce(numbers[i], fills[i]);
    END LOOP;
    IF 0 > ANY (factors) THEN
        FOR i IN 1 .. m.numbers LOOP
            x[-i] := num_nulls(numbers[i]);
        END LOOP;
    END IF;
    FOR t IN 1 .. cardinality(m.term_ends) LOOP
        key := t;
        FOR c IN 1 .. array_length(categories, 2) LOOP
            key := key || coalesce(levels[categories[t][c]], '');
        END LOOP;
        at := array_position(keys, key);
        weights := CASE WHEN at IS NOT NULL THEN reals[m.starts[at] : m.starts[at + 1] - 1]
                        WHEN m.key_pages > 0 THEN joinfit.paged(m.version_id, m.key_pages, key) END;
        FOR e IN done + 1 .. done + coalesce(cardinality(weights), 0) LOOP
            product := weights[e - done] * (x[factors[e]] - centres[e]);
            IF degree > 1 THEN
                FOR f IN e + entries .. entries * degree BY entries LOOP
                    product := product * (x[factors[f]] - centres[f]);
                END LOOP;
            END IF;
            sums[targets[e]] := sums[targets[e]] + product;
        END LOOP;
        done := m.term_ends[t];
    END LOOP;
    IF NOT m.squared THEN
        RETURN sums;
    END IF;
    RETURN ARRAY[sums[1] + (
        SELECT coalesce(sum(s * s), 0) FROM unnest(sums[2:]) s WHERE abs(s) > 1e-150) / 2];
END
$$;

-- engine/scoring/sql/automaton.py explains the states and the bins.
CREATE FUNCTION joinfit.forest_scores(m joinfit.model_scorer, numbers float8[], levels text[])
RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    cuts float8[] := m.cuts;
    roots bigint[] := m.roots;
    firsts integer[] := m.targets;
    radix bigint := m.radix;
    page_states bigint := m.page_states;
    sums float8[] := array_fill(0::float8, ARRAY[m.outputs]);
    bins integer[];  -- each less its feature, which the state that it is added to holds
    key text COLLATE "C";
    state bigint;
    held integer := -1;  -- the page that the next three are of
    bounds float8[];
    targets bigint[];
    leaves float8[];
BEGIN
    FOR i IN 1 .. m.numbers LOOP
        bins[i] := coalesce(
            width_bucket(numbers[i], cuts[m.cut_ends[i] + 1 : m.cut_ends[i + 1]]) + 1, 0) - i;
    END LOOP;
    FOR c IN 1 .. cardinality(levels) LOOP
        key := c || levels[c];
        bins[m.numbers + c] := coalesce(
            m.reals[array_position(m.keys, key)],
            CASE WHEN m.key_pages > 0 THEN (joinfit.paged(m.version_id, m.key_pages, key))[1] END,
            0) - m.numbers - c;
    END LOOP;
    FOR tree IN 1 .. cardinality(roots) LOOP
        state := roots[tree];
        LOOP
            IF state / page_states <> held THEN
                held := state / page_states;
                SELECT p.bounds, p.targets, p.reals INTO STRICT bounds, targets, leaves
                FROM joinfit.model_page p WHERE p.version_id = m.version_id AND p.page = held;
            END IF;
            EXIT WHEN state % radix = 0;
            state := targets[width_bucket((state + bins[state % radix])::float8, bounds)];
        END LOOP;
        FOR k IN 1 .. array_length(leaves, 2) LOOP
            sums[firsts[tree] + k] := sums[firsts[tree] + k] + leaves[state % page_states / radix + 1][k];
        END LOOP;
    END LOOP;
    RETURN sums;
END
$$;

CREATE TYPE joinfit.scored AS (scores float8[], link text, classes text[], positive integer, cut float8);

CREATE FUNCTION joinfit.score(model text, item anyelement) RETURNS joinfit.scored
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    version bigint := joinfit.version_id(model);
    m joinfit.model_scorer;
    f record;
BEGIN
    SELECT * INTO m FROM joinfit.model_scorer WHERE version_id = version;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L does not score rows', model),
            HINT = 'A graph model has joinfit.embeddings and joinfit.predict_vertices.';
    ELSIF pg_typeof(item) <> 'record'::regtype AND pg_typeof(item)::oid < 10000 THEN
        RAISE datatype_mismatch USING
            MESSAGE = format('a model scores a whole row, not %s', pg_typeof(item)),
            HINT = 'Write joinfit.predict(''model'', t.*), where t is a table or a sub-select.';
    END IF;
    f := joinfit.features(item, m.columns, m.kinds, m.lengths, m.numbers);
    RETURN ROW(
        CASE WHEN m.radix IS NULL THEN joinfit.polynomial_scores(m, f.numbers, f.levels)
             ELSE joinfit.forest_scores(m, f.numbers, f.levels) END,
        m.link, m.classes, m.positive, m.cut);
END
$$;

-- exp, where PostgreSQL's would raise an error for an overflow or an underflow.
CREATE FUNCTION joinfit.bounded_exp(power float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN exp(least(greatest(power, -700), 700));

-- Of two classes: what is held against the cut.
CREATE FUNCTION joinfit.evidence(s joinfit.scored) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN cardinality((s).scores) = 1 THEN (s).scores[1]
            WHEN (s).link = 'probability' THEN (s).scores[(s).positive]
            ELSE (s).scores[(s).positive] - (s).scores[3 - (s).positive] END;

CREATE FUNCTION joinfit.probabilities(s joinfit.scored) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    chances float8[] := s.scores;
BEGIN
    IF s.link = 'probability' AND cardinality(chances) = 1 THEN
        chances[s.positive] := s.scores[1];
        chances[3 - s.positive] := 1 - s.scores[1];
    ELSIF s.link <> 'probability' AND cardinality(s.classes) = 2 THEN
        chances[s.positive] := 1 / (1 + joinfit.bounded_exp(-joinfit.evidence(s)));
        chances[3 - s.positive] := 1 / (1 + joinfit.bounded_exp(joinfit.evidence(s)));
    ELSIF s.link <> 'probability' THEN
        chances := ARRAY(
            SELECT share / sum(share) OVER () FROM (
                SELECT joinfit.bounded_exp(score - max(score) OVER ()) FROM unnest(s.scores) score
            ) shares (share));
    END IF;
    RETURN chances;
END
$$;

-- What users call --------------------------------------------------------------------------------

CREATE FUNCTION joinfit.weights(model text)
RETURNS TABLE (feature text, category text, weight float8, output text)
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    version_of bigint := joinfit.version_id(model);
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
END
$$;

-- The scores before the link function, such as a row's principal components.
CREATE FUNCTION joinfit.scores(model text, item anyelement) RETURNS float8[]
LANGUAGE sql STABLE PARALLEL SAFE AS 'SELECT (joinfit.score(model, item)).scores';

-- A regression's prediction. Of two classes: the positive one's probability, or else its margin.
CREATE FUNCTION joinfit.predict(model text, item anyelement) RETURNS float8
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    s joinfit.scored := joinfit.score(model, item);
BEGIN
    IF cardinality(s.classes) = 2 THEN
        RETURN CASE WHEN s.link = 'margin' THEN joinfit.evidence(s)
                    ELSE (joinfit.probabilities(s))[s.positive] END;
    ELSIF cardinality(s.scores) > 1 THEN
        RAISE wrong_object_type USING MESSAGE = format(
            'model %L gives several numbers for a row: call %s', model,
            CASE WHEN s.classes IS NULL THEN 'joinfit.scores'
                 ELSE 'joinfit.predict_class or joinfit.predict_proba' END);
    END IF;
    RETURN CASE WHEN s.link = 'exp' THEN joinfit.bounded_exp(s.scores[1]) ELSE s.scores[1] END;
END
$$;

CREATE FUNCTION joinfit.predict_class(model text, item anyelement) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE AS $$
DECLARE
    s joinfit.scored := joinfit.score(model, item);
BEGIN
    IF s.classes IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L is not a classifier', model);
    ELSIF cardinality(s.classes) = 2 THEN
        RETURN s.classes[CASE WHEN joinfit.evidence(s) > s.cut THEN s.positive ELSE 3 - s.positive END];
    END IF;
    RETURN s.classes[array_position(s.scores, (SELECT max(score) FROM unnest(s.scores) score))];
END
$$;

CREATE FUNCTION joinfit.predict_proba(model text, item anyelement) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET extra_float_digits = 1 AS $$
DECLARE
    s joinfit.scored := joinfit.score(model, item);
BEGIN
    IF s.classes IS NULL OR s.link = 'margin' THEN
        RAISE wrong_object_type USING MESSAGE = format('model %L gives no probabilities', model);
    END IF;
    RETURN (SELECT jsonb_object_agg(class, chance)
            FROM unnest(s.classes, joinfit.probabilities(s)) AS chances (class, chance));
END
$$;
