-- Lists the relations and functions that some queries use, directly or not. The queries must have
-- been parsed earlier in this transaction. Each row has a kind, a name, whether the object is
-- temporary, and the SQL that runs when it is used.
WITH RECURSIVE relations AS NOT MATERIALIZED (
    SELECT c.oid, CASE relkind WHEN 'v' THEN 'view' ELSE 'table' END AS kind, relname AS name,
           relpersistence = 't' AS is_temporary,
           concat_ws(' ', CASE relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END, (
               SELECT string_agg(pg_get_expr(polqual, polrelid), ' ') FROM pg_catalog.pg_policy
               WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND relrowsecurity
                 -- A policy that does not bind this role may bind the owner of a view on its table.
                 AND (row_security_active(c.oid) OR EXISTS (
                     SELECT FROM pg_catalog.pg_depend
                     WHERE refclassid = c.tableoid AND refobjid = c.oid
                       AND classid = 'pg_catalog.pg_rewrite'::regclass)))) AS sql
    FROM pg_catalog.pg_class c
    WHERE relkind IN ('r', 'p', 'v') AND NOT pg_is_other_temp_schema(relnamespace)
      AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'joinfit')
), used (kind, name, is_temporary, sql) AS (
    SELECT 'query', ''::name, false, {queries}::text COLLATE "C"
    UNION
    -- Parsing a query locks every relation that it reads, also through views and policies.
    SELECT kind, name, is_temporary, sql FROM relations
    WHERE oid = ANY (ARRAY(SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid()))
    UNION
    -- A function's body may be only text, so calls, and what a body reads, are found by name.
    SELECT found.* FROM used, LATERAL (
        SELECT array_agg(word) AS words, array_agg(word) FILTER (WHERE part[3] <> '') AS calls
        FROM regexp_matches(used.sql COLLATE "default",
                            '(?:"([^"]+)"|([[:alnum:]_$]+))[[:space:]]*([(]?)', 'g') part,
             CAST(coalesce(part[1], lower(part[2])) AS name) word
    ) names, LATERAL (
        SELECT 'function', proname, pronamespace = pg_my_temp_schema(),
               coalesce(pg_get_function_sqlbody(oid), prosrc)
        FROM pg_catalog.pg_proc
        WHERE proname = ANY (calls) AND NOT pg_is_other_temp_schema(pronamespace)
          AND pronamespace::regnamespace::text NOT IN ('pg_catalog', 'joinfit')
        UNION ALL
        SELECT kind, name, is_temporary, sql FROM relations
        WHERE used.kind = 'function' AND name = ANY (words)
        OFFSET 0
    ) found
)
SELECT kind, name::text, is_temporary, sql FROM used
