-- Runs before the other files.

-- Drop the internal functions, so that one which was deleted or given other arguments does not
-- linger. Those that something depends on stay, and are replaced in place like the public ones.
DO $$
DECLARE
    signature regprocedure;
BEGIN
    FOR signature IN
        SELECT p.oid FROM pg_proc p
        WHERE pronamespace = 'joinfit'::regnamespace AND starts_with(proname, '_')
          AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = p.tableoid AND refobjid = p.oid)
    LOOP
        EXECUTE format('DROP FUNCTION %s', signature);
    END LOOP;
END
$$;

-- after.sql grants only on what is new, so that an administrator's own REVOKE is not undone.
SELECT set_config('joinfit.existing_objects', ARRAY(
    SELECT oid FROM pg_class WHERE relnamespace = 'joinfit'::regnamespace
    UNION ALL
    SELECT oid FROM pg_proc WHERE pronamespace = 'joinfit'::regnamespace
)::text, true) IS NOT NULL;
