-- Which roles the current user acts for. Roles are kept by name, so that a dump restores anywhere.

-- Returns whether the current user has a role's privileges. Nobody has those of a dropped role.
CREATE OR REPLACE FUNCTION joinfit._acts_as(role text) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN role = current_user::text
    OR coalesce(pg_has_role(to_regrole(quote_ident(role)), 'USAGE'), false);

-- Returns whether the current user has the privileges of any of the roles. All have 'public'.
CREATE OR REPLACE FUNCTION joinfit._acts_as_any(roles text[]) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    role text;
BEGIN
    FOREACH role IN ARRAY roles LOOP
        IF role = 'public' OR joinfit._acts_as(role) THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;

-- Returns whether one role can SET ROLE to another.
CREATE OR REPLACE FUNCTION joinfit._may_become(member text, role text) RETURNS boolean
LANGUAGE sql STABLE
RETURN coalesce(pg_has_role(
    to_regrole(quote_ident(member))::oid, to_regrole(quote_ident(role))::oid,
    CASE WHEN current_setting('server_version_num')::integer >= 160000 THEN 'SET' ELSE 'MEMBER' END
), false);

-- Returns the role that logged in, or the current user inside a SECURITY DEFINER function.
CREATE OR REPLACE FUNCTION joinfit._submitter_login() RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN joinfit._may_become(session_user, current_user)
            THEN session_user ELSE current_user END;
