-- What some materialised views were made by. Each row has a view's OID, its SELECT if that has a
-- window function, and the SELECT of each view, of it and those below it, that calls `embeddings`.
SELECT c.oid,
  (SELECT made_by FROM pg_get_viewdef(c.oid) made_by WHERE strpos(made_by, ' OVER ') > 0),
  ARRAY(
    WITH RECURSIVE below (class, oid, reader) AS (
      SELECT c.tableoid, c.oid, 0::oid
      UNION
      SELECT refclassid, refobjid, ev_class
      FROM below JOIN pg_rewrite r ON class = c.tableoid AND ev_class = below.oid
      JOIN pg_depend ON classid = r.tableoid AND objid = r.oid)
    SELECT pg_get_viewdef(reader) FROM below
    WHERE class = 'pg_proc'::regclass AND oid::regproc::text ~ '(^|[.])embeddings$'
      AND has_schema_privilege(to_regnamespace('joinfit'), 'USAGE'))
FROM pg_class c WHERE c.oid IN ({oids})
