-- Run once by the superuser, when the volume is new. All else is done by this ordinary role, as
-- it would be on a managed server.
\getenv password JOINFIT_PASSWORD
CREATE ROLE joinfit LOGIN PASSWORD :'password';
CREATE DATABASE joinfit OWNER joinfit;

\connect joinfit
SELECT 'CREATE EXTENSION vector' FROM pg_available_extensions WHERE name = 'vector' \gexec
