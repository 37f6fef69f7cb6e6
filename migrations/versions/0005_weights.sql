-- A model may have millions of weights, and storing a row for each takes longer than training.
CREATE TABLE joinfit.model_weight_block (
    version_id bigint REFERENCES joinfit.model_version ON DELETE CASCADE,
    start bigint,
    features text[] NOT NULL,
    categories text[] NOT NULL,
    weights float8[] NOT NULL,
    PRIMARY KEY (version_id, start)
);
-- Compressing them would take longer than all the rest of storing.
ALTER TABLE joinfit.model_weight_block
    ALTER features SET STORAGE EXTERNAL, ALTER categories SET STORAGE EXTERNAL,
    ALTER weights SET STORAGE EXTERNAL;

INSERT INTO joinfit.model_weight_block
SELECT version_id, min(position), array_agg(feature ORDER BY position),
       array_agg(category ORDER BY position), array_agg(weight ORDER BY position)
FROM joinfit.model_weight WHERE version_id IN (SELECT id FROM joinfit.model_version)
GROUP BY version_id, position / 8192;

ALTER TABLE joinfit.model_weight_block ENABLE ROW LEVEL SECURITY;
CREATE POLICY visible ON joinfit.model_weight_block FOR SELECT
USING (EXISTS (SELECT FROM joinfit.model_version v WHERE v.id = version_id));
CREATE POLICY owner_adds ON joinfit.model_weight_block FOR INSERT
WITH CHECK (version_id IN (SELECT id FROM joinfit.owned_version));
CREATE POLICY owner_deletes ON joinfit.model_weight_block FOR DELETE
USING (version_id IN (SELECT id FROM joinfit.owned_version));
GRANT SELECT, DELETE, INSERT ON joinfit.model_weight_block TO PUBLIC;

DROP TABLE joinfit.model_weight;
CREATE VIEW joinfit.model_weight WITH (security_invoker) AS
SELECT version_id, start + i - 1 AS position, weight, feature, category
FROM joinfit.model_weight_block,
     unnest(weights, features, categories) WITH ORDINALITY AS listed (weight, feature, category, i);
GRANT SELECT ON joinfit.model_weight TO PUBLIC;
