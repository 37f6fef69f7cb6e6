-- The job that `joinfit demo` runs, on the flights that left New York in 2013.

SET search_path = joinfit_demo;

-- Arrival delay in minutes, from five tables. Their join is never built.
CREATE OR REPLACE MODEL demo_delay
OPTIONS (model_type = 'linear_reg', label = 'arr_delay', categorical = ['hour']) AS
SELECT f.arr_delay, f.dep_delay, f.distance, f.hour, f.origin,
       l.name AS airline,
       p.seats, p.year AS built,
       a.alt AS altitude, a.tzone,
       w.temp, w.wind_speed, w.precip, w.visib
FROM flights f
JOIN airlines l ON l.carrier = f.carrier
JOIN planes p ON p.tailnum = f.tailnum
JOIN airports a ON a.faa = f.dest
JOIN weather w ON w.origin = f.origin AND w.time_hour = f.time_hour;

-- A vector for each aircraft and each airport, from where the aircraft flew.
CREATE OR REPLACE MODEL demo_fleet
OPTIONS (model_type = 'node_embedding', bipartite = true, dim = 32, eval_fraction = 0.1) AS
SELECT tailnum, dest FROM flights WHERE tailnum IS NOT NULL;

-- The first model again, with each aircraft's vector as 32 more features.
CREATE OR REPLACE MODEL demo_delay_embedded
OPTIONS (model_type = 'linear_reg', label = 'arr_delay', categorical = ['hour']) AS
SELECT f.arr_delay, f.dep_delay, f.distance, f.hour, f.origin,
       l.name AS airline,
       p.seats, p.year AS built,
       a.alt AS altitude, a.tzone,
       w.temp, w.wind_speed, w.precip, w.visib,
       e.embedding
FROM flights f
JOIN airlines l ON l.carrier = f.carrier
JOIN planes p ON p.tailnum = f.tailnum
JOIN airports a ON a.faa = f.dest
JOIN weather w ON w.origin = f.origin AND w.time_hour = f.time_hour
LEFT JOIN joinfit.embeddings('demo_fleet') e ON e.side = 'tailnum' AND e.vertex = f.tailnum;
