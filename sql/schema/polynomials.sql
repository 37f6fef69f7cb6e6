-- Scoring a row by a polynomial. engine/scoring/forms/polynomial/scorer_rows.py explains the fields.

-- Returns a polynomial's outputs for one row. Each term looks up the weights of the row's levels,
-- and multiplies each weight by its centred numeric features.
CREATE OR REPLACE FUNCTION joinfit._polynomial_scores(
    m joinfit.model_scorer, numbers float8[], levels text[]
) RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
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
    x float8[] := '[0:0]={1}'::float8[] || numbers;  -- at -i is whether number i is NULL
    sums float8[] := array_fill(0::float8, ARRAY[m.outputs]);
    done integer := 0;
    key text;
    at integer;
    weights float8[];
    product float8;
    total float8 := 0;
BEGIN
    IF array_position(numbers, NULL) IS NOT NULL THEN
        FOR i IN 1 .. m.numbers LOOP
            x[i] := coalesce(numbers[i], fills[i]);
        END LOOP;
    END IF;
    IF 0 > ANY (factors) THEN
        FOR i IN 1 .. m.numbers LOOP
            x[-i] := num_nulls(numbers[i]);
        END LOOP;
    END IF;
    FOR t IN 1 .. cardinality(m.term_ends) LOOP
        key := t || coalesce(levels[categories[t][1]], '');
        IF categories[t][2] > 0 THEN
            FOR c IN 2 .. array_length(categories, 2) LOOP
                key := key || coalesce(levels[categories[t][c]], '');
            END LOOP;
        END IF;
        at := array_position(keys, key);
        weights := CASE WHEN at IS NOT NULL THEN reals[m.starts[at] : m.starts[at + 1] - 1]
                        WHEN m.key_pages > 0 THEN joinfit._paged(m.version_id, t, CASE
                            WHEN categories[t][2] > 0 THEN substr(key, length(t::text) + 1)
                            ELSE levels[categories[t][1]]::json #>> '{}' END) END;
        -- A statement costs more than its arithmetic, so the usual cases have a loop of just one.
        IF weights IS NULL THEN
            NULL;
        ELSIF m.outputs = 1 AND degree = 1 THEN
            FOR e IN done + 1 .. done + cardinality(weights) LOOP
                total := total + weights[e - done] * (x[factors[e]] - centres[e]);
            END LOOP;
        ELSIF m.outputs = 1 AND degree = 2 THEN
            FOR e IN done + 1 .. done + cardinality(weights) LOOP
                total := total + weights[e - done] * (x[factors[e]] - centres[e])
                    * (x[factors[e + entries]] - centres[e + entries]);
            END LOOP;
        ELSIF degree <= 2 THEN
            FOR e IN done + 1 .. done + cardinality(weights) LOOP
                sums[targets[e]] := sums[targets[e]]
                    + weights[e - done] * (x[factors[e]] - centres[e])
                    * coalesce(x[factors[e + entries]] - centres[e + entries], 1);
            END LOOP;
        ELSE
            FOR e IN done + 1 .. done + cardinality(weights) LOOP
                product := weights[e - done] * (x[factors[e]] - centres[e]);
                FOR f IN e + entries .. entries * degree BY entries LOOP
                    product := product * (x[factors[f]] - centres[f]);
                END LOOP;
                sums[targets[e]] := sums[targets[e]] + product;
            END LOOP;
        END IF;
        done := m.term_ends[t];
    END LOOP;
    IF NOT m.squared THEN
        RETURN CASE WHEN m.outputs = 1 THEN ARRAY[sums[1] + total] ELSE sums END;
    END IF;
    FOR k IN 2 .. m.outputs LOOP
        total := total + CASE WHEN abs(sums[k]) > 1e-150 THEN sums[k] * sums[k] / 2 ELSE 0 END;
    END LOOP;
    RETURN ARRAY[sums[1] + total];
END
$$;
