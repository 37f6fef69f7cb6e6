-- Row-level security: who may read and write each table's rows.

-- A model is open to its owner and the owner's members. Those that it is shared with can read it.
DROP POLICY IF EXISTS owned ON joinfit.model;
CREATE POLICY owned ON joinfit.model USING (joinfit._acts_as(owner));
DROP POLICY IF EXISTS shared ON joinfit.model;
CREATE POLICY shared ON joinfit.model FOR SELECT USING (joinfit._acts_as_any(shared_with));

-- Every other row can be read by whoever can see its parent, and written only by the owner.
DROP POLICY IF EXISTS owned ON joinfit.model_version;
CREATE POLICY owned ON joinfit.model_version
USING (EXISTS (SELECT FROM joinfit.model m WHERE m.id = model_id));
DROP POLICY IF EXISTS owner_adds ON joinfit.model_version;
CREATE POLICY owner_adds ON joinfit.model_version AS RESTRICTIVE FOR INSERT
WITH CHECK (model_id IN (SELECT id FROM joinfit.model WHERE joinfit._acts_as(owner)));
DROP POLICY IF EXISTS owner_deletes ON joinfit.model_version;
CREATE POLICY owner_deletes ON joinfit.model_version AS RESTRICTIVE FOR DELETE
USING (model_id IN (SELECT id FROM joinfit.model WHERE joinfit._acts_as(owner)));

DROP POLICY IF EXISTS owned ON joinfit.model_vertex;
CREATE POLICY owned ON joinfit.model_vertex
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
DROP POLICY IF EXISTS owner_adds ON joinfit.model_vertex;
CREATE POLICY owner_adds ON joinfit.model_vertex AS RESTRICTIVE FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
DROP POLICY IF EXISTS owner_deletes ON joinfit.model_vertex;
CREATE POLICY owner_deletes ON joinfit.model_vertex AS RESTRICTIVE FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));

DROP POLICY IF EXISTS owned ON joinfit.model_array;
CREATE POLICY owned ON joinfit.model_array
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
DROP POLICY IF EXISTS owner_adds ON joinfit.model_array;
CREATE POLICY owner_adds ON joinfit.model_array AS RESTRICTIVE FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
DROP POLICY IF EXISTS owner_deletes ON joinfit.model_array;
CREATE POLICY owner_deletes ON joinfit.model_array AS RESTRICTIVE FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));

DROP POLICY IF EXISTS visible ON joinfit.model_weight_block;
CREATE POLICY visible ON joinfit.model_weight_block FOR SELECT
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
DROP POLICY IF EXISTS owner_adds ON joinfit.model_weight_block;
CREATE POLICY owner_adds ON joinfit.model_weight_block FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
DROP POLICY IF EXISTS owner_deletes ON joinfit.model_weight_block;
CREATE POLICY owner_deletes ON joinfit.model_weight_block FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));

DROP POLICY IF EXISTS visible ON joinfit.model_scorer;
CREATE POLICY visible ON joinfit.model_scorer FOR SELECT
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
DROP POLICY IF EXISTS owner_adds ON joinfit.model_scorer;
CREATE POLICY owner_adds ON joinfit.model_scorer FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));

DROP POLICY IF EXISTS visible ON joinfit.model_page;
CREATE POLICY visible ON joinfit.model_page FOR SELECT
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
DROP POLICY IF EXISTS owner_adds ON joinfit.model_page;
CREATE POLICY owner_adds ON joinfit.model_page FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));

-- These are only for the roles that may read a model whole.
DROP POLICY IF EXISTS withheld ON joinfit.model_source;
CREATE POLICY withheld ON joinfit.model_source FOR SELECT USING (joinfit._reads_whole(version_id));
DROP POLICY IF EXISTS withheld ON joinfit.model_array;
CREATE POLICY withheld ON joinfit.model_array AS RESTRICTIVE FOR SELECT
USING (joinfit._is_shared_array(name) OR joinfit._reads_whole(version_id));

-- Users can queue a job, cancel it, and delete it once it has ended. The policies repeat the grants,
-- which ALTER DEFAULT PRIVILEGES may have widened.
DROP POLICY IF EXISTS owned ON joinfit.job;
CREATE POLICY owned ON joinfit.job
USING (joinfit._acts_as(owner) OR joinfit._may_become(current_user, owner));
DROP POLICY IF EXISTS submits ON joinfit.job;
CREATE POLICY submits ON joinfit.job AS RESTRICTIVE FOR INSERT WITH CHECK (
    status = 'queued' AND lease IS NULL AND joinfit._may_become(submitter, owner)
    AND submitter = current_user::text AND submitter_login = joinfit._submitter_login());
DROP POLICY IF EXISTS cancels ON joinfit.job;
CREATE POLICY cancels ON joinfit.job AS RESTRICTIVE FOR UPDATE
USING (status IN ('queued', 'running')) WITH CHECK (status = 'cancelled');
DROP POLICY IF EXISTS clears ON joinfit.job;
CREATE POLICY clears ON joinfit.job AS RESTRICTIVE FOR DELETE
USING (status NOT IN ('queued', 'running') AND lease IS NULL);
