-- Scoring a row by a forest. engine/scoring/forms/forest/paging.py explains how one is stored.

-- Returns the forest's code for the level of each category. An unseen level has the code 0.
CREATE OR REPLACE FUNCTION joinfit._level_codes(m joinfit.model_scorer, levels text[]) RETURNS float8[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    codes float8[];
BEGIN
    FOR c IN 1 .. cardinality(levels) LOOP
        codes[c] := coalesce(
            m.reals[array_position(m.keys, (c || levels[c]) COLLATE "C")],
            CASE WHEN m.key_pages > 0
                 THEN (joinfit._paged(m.version_id, c, levels[c]::json #>> '{}'))[1] END,
            0);
    END LOOP;
    RETURN codes;
END
$$;

-- Returns a forest's outputs for one row, reading only the pages that the row reaches. The settings
-- keep one plan, by the index, whatever the table held when it was planned.
CREATE OR REPLACE FUNCTION joinfit._forest_scores(
    m joinfit.model_scorer, numbers float8[], levels text[]
) RETURNS float8[] LANGUAGE plpgsql STABLE PARALLEL SAFE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    link CONSTANT integer := 1 << 30;
    n integer := m.numbers;
    x float8[] := numbers || numbers;
    codes float8[] := joinfit._level_codes(m, levels);
    firsts integer[] := m.targets;
    wanted integer[] := m.top_pages;
    entered integer[];
    p record;  -- a field's array is read where it lies, and a variable's is first unpacked
    s integer;
    width integer;
    leaves float8[];  -- each tree's, to be added in order
    leaf float8;
    total float8 := m.base[1];
    sums float8[] := m.base;
BEGIN
    WHILE wanted IS NOT NULL LOOP
        entered := wanted;
        wanted := NULL;
        FOR p IN
            SELECT own.* FROM unnest(entered) number, LATERAL (
                SELECT tree, roots, features, tests, children, bounds, reals FROM joinfit.model_page
                WHERE version_id = m.version_id AND page = number OFFSET 0) own
        LOOP
            IF width IS NULL THEN
                width := array_length(p.reals, 2);
            END IF;
            FOR r IN 1 .. cardinality(p.roots) LOOP
                s := p.roots[r];
                WHILE s > 0 LOOP
                    s := p.children[s][1 + coalesce(
                        (x[p.features[s]] > p.tests[s])::integer,
                        width_bucket(p.tests[s] + codes[p.features[s] - 2 * n], p.bounds) & 1,
                        (p.features[s] > n)::integer)];
                END LOOP;
                IF s <= -link THEN
                    wanted := wanted || (-link - s);
                ELSIF width = 1 THEN
                    leaves[p.tree + r] := p.reals[-s][1];
                ELSE
                    FOR k IN 1 .. width LOOP
                        leaves[(p.tree + r - 1) * width + k] := p.reals[-s][k];
                    END LOOP;
                END IF;
            END LOOP;
        END LOOP;
    END LOOP;

    IF m.outputs = 1 THEN
        FOREACH leaf IN ARRAY coalesce(leaves, '{}') LOOP
            total := total + leaf;
        END LOOP;
        RETURN ARRAY[total];
    END IF;
    FOR i IN 0 .. coalesce(cardinality(leaves), 0) - 1 LOOP
        s := firsts[i / width + 1] + i % width + 1;
        sums[s] := sums[s] + leaves[i + 1];
    END LOOP;
    RETURN sums;
END
$$;
