-- Rows that joinfit wrote at schema revision 0001, from pg_dump. They must open for ever.
INSERT INTO joinfit.model OVERRIDING SYSTEM VALUE VALUES (1, 'postgres', 'line', 2, 2);
INSERT INTO joinfit.model OVERRIDING SYSTEM VALUE VALUES (3, 'postgres', 'ring', 1, 1);
INSERT INTO joinfit.model_array VALUES (3, 'edge_offsets', 0, '<i8', '{5}', '\x00000000000000000200000000000000040000000000000006000000000000000800000000000000');
INSERT INTO joinfit.model_array VALUES (3, 'edge_targets', 0, '<i4', '{8}', '\x0100000003000000000000000200000001000000030000000000000002000000');
INSERT INTO joinfit.model_array VALUES (3, 'link_priors', 0, '<f4', '{4}', '\x00000000000000000000000000000000');
INSERT INTO joinfit.model_version OVERRIDING SYSTEM VALUE VALUES (1, 1, 1, 1, '2027-01-02 11:22:30.49376+00', '"$user", public', 'Etc/UTC', 'linear_reg', 'SELECT i AS x, (ARRAY[''a'', ''O''''Hare''])[i % 2 + 1] AS g, 2 * i + 5 * (i % 2) AS y FROM generate_series(1, 20) i', 'Variable order
  └─ i: y, x, g
Passes
  i: 1
Rows are split by a hash of
  i.i
Not factorised
  i is one relation, as it is a function
Views
  i (the root, about 20 rows): 6 aggregates in PostgreSQL
      SELECT c2, n1, cell, count(*)::float8 AS count, sum(v0) AS s1, sum(v1) AS s2, sum(v0 * v0) AS
        s3, sum(v0 * v1) AS s4, sum(v1 * v1) AS s5
      FROM (SELECT c2, CASE WHEN x1 IS NOT NULL THEN 0 ELSE (x1 IS NULL)::int4 * 1 END AS n1, cell |
        (x0 IS NULL)::int4 AS cell, x0::float8 - ''23.0''::float8 AS v0, x1::float8 - ''10.0''::float8
        AS v1
      FROM (SELECT 2 * i.i + 5 * (i.i % 2) AS x0, i.i AS x1, ((ARRAY[''a'', ''O''''Hare''])[i.i % 2 + 1])
        COLLATE "C" AS c2, (width_bucket(hashint8extended(coalesce(i.i, -7046029254386353131),
        hashint8extended(0, 1)),
        ''{7378697629483821056,7378697629483821056,7378697629483821056}''::int8[]) * 2) AS cell FROM
        generate_series(1, 20) AS i) r) r
      GROUP BY c2, n1, cell', '{"seed": 0, "eval_fraction": null, "refit": true, "memory_limit": null, "max_connections": 2, "timeout": null, "label": "y", "categorical": [], "id_columns": [], "l2_reg": 1.0, "standardize": true, "fit_intercept": true, "execution": "auto", "split_by": [], "split_column": null, "eval_from": null}', '{"l2_reg": 1.0, "features": {"numbers": [{"column": "y", "kind": "number", "element": 0, "length": 0}, {"column": "x", "kind": "number", "element": 0, "length": 0}], "categories": [{"column": "g", "kind": "text", "element": 0, "length": 0}]}, "means": [10.5]}', '{"on": "training rows", "rows": 20, "r2": 0.734206832254419, "rmse": 5.973502554602638}', '{"rows": 20, "training_rows": 20, "held_out_rows": 0, "null_label_rows": 0}', '[]', '{"plan": 0.033980391001023236, "read dimensions": 0.0007808650007063989, "aggregate": 0.015770451000207686, "solve": 0.0021248789998935536}');
INSERT INTO joinfit.model_version OVERRIDING SYSTEM VALUE VALUES (2, 1, 2, 1, '2027-01-02 11:22:30.533738+00', '"$user", public', 'Etc/UTC', 'linear_reg', 'SELECT i AS x, (ARRAY[''a'', ''O''''Hare''])[i % 2 + 1] AS g, 2 * i + 5 * (i % 2) AS y FROM generate_series(1, 20) i', 'Variable order
  └─ i: y, x, g
Passes
  i: 1
Rows are split by a hash of
  i.i
Not factorised
  i is one relation, as it is a function
Views
  i (the root, about 20 rows): 6 aggregates in PostgreSQL
      SELECT c2, n1, cell, count(*)::float8 AS count, sum(v0) AS s1, sum(v1) AS s2, sum(v0 * v0) AS
        s3, sum(v0 * v1) AS s4, sum(v1 * v1) AS s5
      FROM (SELECT c2, CASE WHEN x1 IS NOT NULL THEN 0 ELSE (x1 IS NULL)::int4 * 1 END AS n1, cell |
        (x0 IS NULL)::int4 AS cell, x0::float8 - ''23.0''::float8 AS v0, x1::float8 - ''10.0''::float8
        AS v1
      FROM (SELECT 2 * i.i + 5 * (i.i % 2) AS x0, i.i AS x1, ((ARRAY[''a'', ''O''''Hare''])[i.i % 2 + 1])
        COLLATE "C" AS c2, (width_bucket(hashint8extended(coalesce(i.i, -7046029254386353131),
        hashint8extended(0, 1)),
        ''{7378697629483821056,7378697629483821056,7378697629483821056}''::int8[]) * 2) AS cell FROM
        generate_series(1, 20) AS i) r) r
      GROUP BY c2, n1, cell', '{"seed": 0, "eval_fraction": null, "refit": true, "memory_limit": null, "max_connections": 2, "timeout": null, "label": "y", "categorical": [], "id_columns": [], "l2_reg": 0.0, "standardize": true, "fit_intercept": true, "execution": "auto", "split_by": [], "split_column": null, "eval_from": null}', '{"l2_reg": 0.0, "features": {"numbers": [{"column": "y", "kind": "number", "element": 0, "length": 0}, {"column": "x", "kind": "number", "element": 0, "length": 0}], "categories": [{"column": "g", "kind": "text", "element": 0, "length": 0}]}, "means": [10.5]}', '{"on": "training rows", "rows": 20, "r2": 1.0, "rmse": 0.0}', '{"rows": 20, "training_rows": 20, "held_out_rows": 0, "null_label_rows": 0}', '[]', '{"plan": 0.013824820000081672, "read dimensions": 0.0007588720000057947, "aggregate": 0.006561366000823909, "solve": 0.0019946649990743026}');
INSERT INTO joinfit.model_version OVERRIDING SYSTEM VALUE VALUES (3, 3, 1, 1, '2027-01-02 11:22:34.307073+00', '"$user", public', 'Etc/UTC', 'node_embedding', 'SELECT i AS a, (i + 1) % 4 AS b FROM generate_series(0, 3) i', 'Graph: a to b, undirected, one id space
Sampler: skipgram_walk, with unigram negatives
Training: adagrad from a spectral start
The edges are read once, in packed blocks:
SELECT (row_number - 1) / 65536, count(*), ARRAY[string_agg(int8send((coalesce(id0, ''-2147483648'') * 4294967296) # coalesce(id1, ''-2147483648'')), NULL), string_agg(boolsend(id0 IS NULL), NULL) FILTER (WHERE coalesce(id0, ''-2147483648'') = ''-2147483648''), string_agg(boolsend(id1 IS NULL), NULL) FILTER (WHERE coalesce(id1, ''-2147483648'') = ''-2147483648'')]::bytea[] FROM (SELECT *, row_number() OVER () AS row_number FROM (SELECT c0::int4 AS id0, c1::int4 AS id1 FROM (
SELECT i AS a, (i + 1) % 4 AS b FROM generate_series(0, 3) i
) q (c0, c1)) numbered) packed GROUP BY 1', '{"seed": 0, "eval_fraction": 0.0, "refit": true, "memory_limit": null, "max_connections": 2, "timeout": null, "weight": null, "directed": false, "bipartite": null, "largest_component": false, "preset": null, "sampler": null, "walk_length": null, "window": null, "p": null, "q": null, "sample_edges": null, "edge_weight": null, "negatives": null, "negative_samples": null, "unigram": null, "unigram_power": null, "check_negatives": null, "dim": 2, "start_deviation": null, "warm_start": null, "steps": 2, "batch_size": null, "optimizer": null, "learning_rate": null, "schedule": null, "device": "auto", "threads": null, "checkpoint": null, "checkpoint_interval": null, "start": null, "dense_learning_rate": null, "recall_k": 10, "module": null, "loss": null, "features": null}', '{"id_types": ["int8"], "split": 0, "settings": {"batch_size": 14, "check_negatives": true, "edge_weight": 1.0, "negative_samples": 2, "negatives": "unigram", "seed": 0, "unigram": "degree", "unigram_power": 0.75, "walk_length": 40, "window": 5, "optimizer": "adagrad", "learning_rate": 0.01, "dense_learning_rate": 0.05, "schedule": "linear", "start": "spectral", "sampler": "skipgram_walk", "device": "cpu", "steps": 2}, "saw_labels": false}', '{}', '{"rows": 4, "null_end_rows": 0, "self_loop_rows": 0, "repeated_rows": 0, "ids_without_edges": 0, "vertices": 4, "edges": 4, "ids_at_both_ends": 4}', '["a and b share one id space, and 4 ids stand at both ends; set bipartite = true if they name different things"]', '{"read": 0.03650321399982204, "start": 0.00039207500049087685, "train": 0.011503085999720497}');
INSERT INTO joinfit.model_vertex VALUES (3, 0, '0', NULL, '{2.0385714,1.4402475}');
INSERT INTO joinfit.model_vertex VALUES (3, 1, '1', NULL, '{2.7607436,0.99653965}');
INSERT INTO joinfit.model_vertex VALUES (3, 2, '2', NULL, '{2.8609307,0.33846638}');
INSERT INTO joinfit.model_vertex VALUES (3, 3, '3', NULL, '{2.8239796,-0.32667413}');
INSERT INTO joinfit.model_weight VALUES (1, 0, 13.14491844416562, '(intercept)', NULL);
INSERT INTO joinfit.model_weight VALUES (1, 1, 0.986198243412798, 'x', NULL);
INSERT INTO joinfit.model_weight VALUES (1, 2, 0.664366373902133, 'g', 'O''Hare');
INSERT INTO joinfit.model_weight VALUES (1, 3, -0.664366373902133, 'g', 'a');
INSERT INTO joinfit.model_weight VALUES (2, 0, 2.5, '(intercept)', NULL);
INSERT INTO joinfit.model_weight VALUES (2, 1, 2, 'x', NULL);
INSERT INTO joinfit.model_weight VALUES (2, 2, 2.5, 'g', 'O''Hare');
INSERT INTO joinfit.model_weight VALUES (2, 3, -2.5, 'g', 'a');
SELECT pg_catalog.setval('joinfit.model_id_seq', 3, true);
SELECT pg_catalog.setval('joinfit.model_version_id_seq', 3, true);
