-- Runs after the other files.

-- Open the new views and functions to everyone who may use the schema, whatever the default
-- privileges are. They run with the caller's rights, or check the caller themselves.
DO $$
DECLARE
    existing oid[] := current_setting('joinfit.existing_objects');
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT SELECT ON %s TO PUBLIC', oid::regclass) FROM pg_class
        WHERE relnamespace = 'joinfit'::regnamespace AND relkind = 'v' AND oid <> ALL (existing)
        UNION ALL
        SELECT format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', oid::regprocedure) FROM pg_proc
        WHERE pronamespace = 'joinfit'::regnamespace AND oid <> ALL (existing)
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

-- Only triggers and other functions may call these.
REVOKE EXECUTE ON FUNCTION
    joinfit._move_source, joinfit._end_attempt, joinfit._build_indexes, joinfit._drop_indexes
FROM PUBLIC;
