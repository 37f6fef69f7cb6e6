ALTER TABLE joinfit.job ADD is_retraining boolean NOT NULL DEFAULT false;
GRANT INSERT (is_retraining) ON joinfit.job TO PUBLIC;

ALTER TABLE joinfit.model ADD held_back integer[] NOT NULL DEFAULT '{}';
GRANT UPDATE (held_back) ON joinfit.model TO PUBLIC;

ALTER TABLE joinfit.model_version ADD fingerprint text;
GRANT INSERT (fingerprint) ON joinfit.model_version TO PUBLIC;
