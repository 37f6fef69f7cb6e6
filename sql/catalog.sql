-- What the planner needs to know of the tables and functions that a query names, as one value.
SELECT json_build_object(
  'tables', (
    SELECT json_object_agg(wanted.name, json_build_object(
      'oid', c.oid::int8,
      'name', c.relname,
      'kind', c.relkind,
      'pages', files.pages,
      'longest', files.longest,
      'remote', files.remote,
      'partitions', files.partitions,
      'temporary', files.temporary,
      'row_security', c.relrowsecurity,
      'nameable', has_schema_privilege(c.relnamespace, 'USAGE'),
      'readable', has_table_privilege(c.oid, 'SELECT'),
      'definition', CASE c.relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END,
      'windowed_definition', CASE c.relkind WHEN 'm' THEN (
        SELECT made_by FROM pg_get_viewdef(c.oid) made_by WHERE strpos(made_by, ' OVER ') > 0) END,
      -- What a materialised view was made by, of all the views below it that call an `embeddings`.
      'stored_calls', CASE c.relkind WHEN 'm' THEN ARRAY(
        WITH RECURSIVE below (class, oid, reader) AS (
          SELECT c.tableoid, c.oid, 0::oid
          UNION
          SELECT refclassid, refobjid, ev_class
          FROM below JOIN pg_rewrite r ON class = c.tableoid AND ev_class = below.oid
          JOIN pg_depend ON classid = r.tableoid AND objid = r.oid)
        SELECT pg_get_viewdef(reader) FROM below
        WHERE class = 'pg_proc'::regclass AND oid::regproc::text ~ '(^|[.])embeddings$'
          AND has_schema_privilege(to_regnamespace('joinfit'), 'USAGE')) END,
      'barrier', options.barrier,
      'own_rights', options.invoker OR pg_get_userbyid(c.relowner) = current_user,
      'columns', (
        SELECT json_object_agg(attname, atttypid::int8 ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
      'not_null', ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = c.oid AND attnotnull AND files.constrained AND NOT EXISTS (
          SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated)),
      'foreign_keys', ARRAY(
        SELECT attname FROM pg_constraint
        JOIN pg_attribute ON attrelid = conrelid AND ARRAY[attnum] = conkey
        WHERE conrelid = c.oid AND contype = 'f'),
      'keys', (
        SELECT json_agg(json_build_object('primary', i.indisprimary, 'readable', key.readable,
                                          'unique', files.constrained, 'columns', key.columns))
        FROM pg_index i, LATERAL (
          SELECT array_agg(attname ORDER BY attnum) AS columns,
                 bool_and(has_column_privilege(c.oid, attnum, 'SELECT')) AS readable
          FROM pg_attribute
          WHERE attrelid = c.oid AND attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])) key
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid
          AND i.indpred IS NULL AND i.indexprs IS NULL)))
    FROM unnest({tables}::text[]) wanted (name)
    CROSS JOIN parse_ident(wanted.name) parts
    CROSS JOIN to_regnamespace(quote_ident(parts[cardinality(parts) - 1])) space
    -- A view may read a schema in which this role may not even look a name up.
    JOIN pg_class c ON c.oid = CASE
      WHEN has_schema_privilege(space, 'USAGE') IS NOT false THEN to_regclass(wanted.name)
      ELSE (SELECT oid FROM pg_class
            WHERE relnamespace = space AND relname = parts[cardinality(parts)]::name) END,
    LATERAL (
      SELECT coalesce(bool_or(option_value::bool) FILTER (WHERE option_name = 'security_barrier'), false),
             coalesce(bool_or(option_value::bool) FILTER (WHERE option_name = 'security_invoker'), false)
      FROM pg_options_to_table(c.reloptions)) options (barrier, invoker),
    -- Sizes come from the files, so they are right for a table that was never analysed.
    LATERAL (
      WITH RECURSIVE family (oid) AS (
        SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)
      SELECT sum(pages)::int8 AS pages, max(pages) AS longest, bool_or(relkind = 'f') AS remote,
             array_agg(relname ORDER BY relname) FILTER (WHERE relispartition AND relkind <> 'p') AS partitions,
             bool_or(relpersistence = 't') AS temporary,
             -- Neither a foreign table nor an inheriting one is bound by its declared constraints.
             NOT bool_or(relkind = 'f') AND (c.relkind = 'p' OR count(*) = 1) AS constrained
      FROM family, LATERAL (
        SELECT relname, relkind, relispartition, relpersistence, CASE
          -- Asking for a file's size waits for a lock, and the query may well prune that partition.
          WHEN oid <> c.oid AND oid IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock')
          THEN relpages ELSE coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int
          END AS pages
        FROM pg_class WHERE oid = family.oid OFFSET 0) member) files),
  'functions', (
    SELECT json_object_agg(name, facts) FROM (
      SELECT name, json_build_object(
        'volatile', bool_or(provolatile = 'v'),
        'stable', bool_or(provolatile = 's'),
        'built_in', bool_and(pronamespace = 'pg_catalog'::regnamespace),
        'aggregate', bool_or(prokind IN ('a', 'w')),
        'returns_set', bool_or(proretset)) AS facts
      FROM (SELECT proname AS name, oid FROM pg_proc WHERE proname = ANY ({functions}::name[])
            UNION ALL
            SELECT oprname, oprcode FROM pg_operator
            WHERE oprname = ANY ({functions}::name[]) AND oprnamespace <> 'pg_catalog'::regnamespace
           ) named JOIN pg_proc USING (oid)
      GROUP BY name) found),
  'citus', to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL,
  'loose_collations', EXISTS (SELECT FROM pg_collation WHERE NOT collisdeterministic))
