-- Mistakes, and SQL of other dialects. No message may show what lakeview is made of.

-- expect: error
SELECT 1 +;
SELECT 1 FROM;
SELECT (1;
SELECT 'open;
SELECT 1,;
SELECT 1 2;
SELECT 1a;
SELECT "";
SELECT * FROM nowhere;
SELECT * FROM nowhere.p;
SELECT nonesuch(1);
SELECT nowhere.abs(1);
SELECT * FROM nonesuch(1);
SELECT abs();
SELECT abs(1, 2);
SELECT lower(ARRAY[1]);
SELECT abs(date '2024-01-01');
SELECT sqrt(true);
SELECT length(1.5);
SELECT sum(timestamp '2024-01-01');
SELECT unnest(1);
SELECT -'a'::text;
SELECT date_trunc(1, 2);
SELECT coalesce();
SELECT nullif(1);
SELECT 1 <=> 1;
SELECT 1 +++ * 1;
SELECT 1 // 1;
SELECT 1 IN ();
SELECT 1::numeric(0);
SELECT 1::varchar(0);
SELECT 1::int(3);
SELECT 1::datetime;
SELECT 1 FROM p LIMIT 1, 2;
SELECT * EXCEPT (k) FROM p;
SELECT CASE WHEN true THEN generate_series(1, 2) END;
SELECT sum(generate_series(1, 2));

-- On a column, where the error comes while the query runs, or names a column's type.
-- expect: error
SELECT t::int FROM p;
SELECT t::numeric FROM p;
SELECT t::float8 FROM p;
SELECT t::date FROM p;
SELECT t::timestamp FROM p;
SELECT t::time FROM p;
SELECT t::interval FROM p;
SELECT t::bool FROM p;
SELECT t::uuid FROM p;
SELECT t::json FROM p;
SELECT t::int[] FROM p;
SELECT 1 / (k - 1) FROM p;
SELECT xi2 * xi2 FROM a;
SELECT xi4 + xi4 FROM a;
SELECT xi8 * 2 FROM a;
SELECT xi8::int FROM a;
SELECT xn0::bigint FROM a;
SELECT xd * xd FROM a;
SELECT sqrt(n2) FROM a;
SELECT xn::numeric(5) FROM a;
SELECT dt + ts FROM a;
SELECT n2 || i4 FROM a;
SELECT t + 1 FROM a;
SELECT bin = t FROM a;
SELECT tm > dt FROM a;
SELECT f + f FROM a;
SELECT upper(n2) FROM a;
SELECT avg(dt) FROM a;
SELECT ts::int FROM a;
SELECT i4[1] FROM a;
SELECT t -> 'a' FROM a;
SELECT id FROM a WHERE n2;
SELECT CASE WHEN f THEN n2 ELSE ts END FROM a;
SELECT dt FROM a UNION SELECT n2 FROM a;
SELECT json_array_length(obj) FROM doc;
SELECT began AT TIME ZONE kind FROM visit;
SELECT xt ~ (xt || '(') FROM a;

-- A condition on a column with a large expression guards the next one, as any other does.
SELECT id FROM (SELECT id, v, v IN (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
  26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50,
  51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70, 71, 72, 73, 74, 75,
  76, 77, 78, 79, 80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90, 91, 92, 93, 94, 95, 96, 97, 98, 99, 100,
  101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115, 116, 117, 118, 119, 120, 121, 122, 123, 124, 125) AS is_known FROM p) x WHERE is_known AND 10 / v > 3;
