-- What the planner needs to know of the tables and functions that a query names, as one value.
-- Planning this on a new connection is much of a small job's time, and each join, aggregate and
-- sort adds to it. So it lists plain rows where it can, and catalog.py puts them together.
SELECT json_build_object(
  'tables', (
    SELECT json_object_agg(wanted.name, json_build_object(
      'oid', c.oid::int8,
      'name', c.relname,
      'kind', c.relkind,
      'row_security', c.relrowsecurity,
      'nameable', has_schema_privilege(c.relnamespace, 'USAGE'),
      'readable', has_table_privilege(c.oid, 'SELECT'),
      'definition', CASE c.relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END,
      'barrier', (SELECT option_value::bool FROM pg_options_to_table(c.reloptions)
                  WHERE option_name = 'security_barrier') IS TRUE,
      'own_rights', pg_get_userbyid(c.relowner) = current_user OR (
        SELECT option_value::bool FROM pg_options_to_table(c.reloptions)
        WHERE option_name = 'security_invoker') IS TRUE,
      'attributes', ARRAY(
        SELECT json_build_array(attnum, attname, atttypid::int8, attnotnull,
                                has_column_privilege(c.oid, attnum, 'SELECT'))
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
      'constraints', ARRAY(
        SELECT json_build_array(contype, convalidated, conkey)
        FROM pg_constraint WHERE conrelid = c.oid),
      'unique_indexes', ARRAY(
        SELECT json_build_array(indisprimary, indkey::int2[], indnkeyatts) FROM pg_index
        WHERE indrelid = c.oid AND indisunique AND indisvalid
          AND indpred IS NULL AND indexprs IS NULL),
      -- The table, and its partitions or the tables that inherit from it.
      'family', ARRAY(
        WITH RECURSIVE family (oid) AS (
          SELECT c.oid
          UNION
          SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid))
          FROM family)
        SELECT (
          SELECT json_build_object(
            'name', relname,
            'kind', relkind,
            'is_partition', relispartition,
            'temporary', relpersistence = 't',
            -- Sizes come from the files, so they are right for a table that was never analysed. But
            -- asking waits for a lock, and the query may well prune that partition.
            'pages', CASE
              WHEN oid <> c.oid AND oid IN (
                SELECT relation FROM pg_lock_status() WHERE mode = 'AccessExclusiveLock')
              THEN relpages
              ELSE coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int END)
          FROM pg_class WHERE oid = family.oid)
        FROM family)))
    FROM unnest({tables}::text[]) wanted (name)
    CROSS JOIN parse_ident(wanted.name) parts
    CROSS JOIN to_regnamespace(quote_ident(parts[cardinality(parts) - 1])) space
    -- A view may read a schema in which this role may not even look a name up.
    JOIN pg_class c ON c.oid = CASE
      WHEN has_schema_privilege(space, 'USAGE') IS NOT false THEN to_regclass(wanted.name)
      ELSE (SELECT oid FROM pg_class
            WHERE relnamespace = space AND relname = parts[cardinality(parts)]::name) END),
  'functions', ARRAY(
    SELECT json_build_array(name, (
      SELECT json_build_object(
        'volatile', provolatile = 'v',
        'stable', provolatile = 's',
        'built_in', pronamespace = 'pg_catalog'::regnamespace,
        'aggregate', prokind IN ('a', 'w'),
        'returns_set', proretset)
      FROM pg_proc WHERE oid = named.oid))
    FROM (SELECT proname AS name, oid FROM pg_proc WHERE proname = ANY ({functions}::name[])
          UNION ALL
          SELECT oprname, oprcode FROM pg_operator
          WHERE oprname = ANY ({functions}::name[]) AND oprnamespace <> 'pg_catalog'::regnamespace
         ) named),
  'citus', to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL,
  'loose_collations', EXISTS (SELECT FROM pg_collation WHERE NOT collisdeterministic))
