-- What joinfit.predict reads. engine/scoring/sql/pages.py writes both tables, and explains them.
-- Nothing that a model's owner stores is ever run as SQL.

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
