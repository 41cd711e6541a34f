-- Joins, and the columns that USING and NATURAL merge.

SELECT * FROM p INNER JOIN q USING (k);
SELECT * FROM p LEFT JOIN q USING (k);
SELECT * FROM p RIGHT JOIN q USING (k);
SELECT * FROM p FULL JOIN q USING (k);
SELECT * FROM (SELECT k, v, id FROM p) x NATURAL LEFT JOIN (SELECT t, v, k FROM q) y;
SELECT * FROM (SELECT k, v, id FROM p) x NATURAL FULL JOIN (SELECT t, v, k FROM q) y;
SELECT count(*) FROM p NATURAL JOIN p again;
SELECT p.*, k AS merged FROM p RIGHT JOIN q USING (k);
SELECT k, count(*) FROM p FULL JOIN q USING (k) FULL JOIN r USING (k) GROUP BY k ORDER BY k;
SELECT k FROM p FULL JOIN q USING (k) WHERE k > 4;
SELECT * FROM (VALUES (1), (2)) x (k) INNER JOIN (VALUES (1.0), (3.5)) y (k) USING (k);
SELECT * FROM (VALUES (1), (2)) x (k) LEFT JOIN (VALUES (1.0), (3.5)) y (k) USING (k);
SELECT * FROM (VALUES (1), (2)) x (k) FULL JOIN (VALUES (1.0), (3.5)) y (k) USING (k);
SELECT * FROM (VALUES (1)) x (one) NATURAL JOIN (VALUES (2), (3)) y (two);
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON false;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON true;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON p.k = q.k AND p.v < q.v;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON false;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON true;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON p.k = q.k AND p.v < q.v;
SELECT p.id, q.id AS other FROM p FULL JOIN q ON false;
SELECT p.id, q.id AS other FROM p FULL JOIN q ON true;
SELECT p.id, q.id AS other FROM p FULL JOIN q ON p.k = q.k AND p.v < q.v;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON p.k < q.k;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON p.k = q.k OR p.v = q.v;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON p.k IS NOT DISTINCT FROM q.k;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON p.k = 1;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON NULL;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON p.k < q.k;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON p.k = q.k OR p.v = q.v;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON p.k IS NOT DISTINCT FROM q.k;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON p.k = 1;
SELECT p.id, q.id AS other FROM p RIGHT JOIN q ON NULL;
SELECT p.id FROM p LEFT JOIN q ON p.k = q.k WHERE q.id IS NULL;
SELECT p.id FROM p LEFT JOIN q ON p.k = q.k WHERE q.v > 1 OR p.v > 1;
SELECT p.id FROM p LEFT JOIN q ON p.k = q.k WHERE q.v IS DISTINCT FROM 1;
SELECT p.id, s.one FROM p LEFT JOIN (SELECT 1 AS one, k FROM q) s USING (k) WHERE one IS NULL;
SELECT p.id, q.id AS qid, r.id AS rid FROM p LEFT JOIN q JOIN r ON q.k = r.k ON p.k = q.k;
SELECT count(*) FROM p, q RIGHT JOIN r ON q.k = r.k;
SELECT count(*) FROM p CROSS JOIN q CROSS JOIN (SELECT FROM r) s;
SELECT x.id, y.id AS later FROM p x JOIN p y ON x.k = y.k AND x.id < y.id;
SELECT count(*) FROM (VALUES (0::float8), ('NaN')) x (f) JOIN (VALUES ('-0'::float8), ('NaN')) y (f) USING (f);
SELECT count(*) FROM (VALUES (1.0), (4 / 2.0)) x (n) JOIN (VALUES (1.000), (2)) y (n) USING (n);
SELECT count(*) FROM doc x JOIN doc y ON x.val::jsonb = y.obj::jsonb -> 'a' OR x.arr::jsonb = y.arr::jsonb;
SELECT person.id, count(visit.id) FROM person LEFT JOIN visit ON person_id = person.id AND kind = 'ER'
    GROUP BY 1 ORDER BY 2 DESC, 1 FETCH FIRST 3 ROWS ONLY;

-- expect: answer or refusal
SELECT j.k FROM p JOIN q USING (k) AS j;
SELECT j.k FROM (p JOIN q USING (k)) j;
SELECT count(*) FROM p TABLESAMPLE BERNOULLI (0);
SELECT count(*) FROM p TABLESAMPLE SYSTEM (100);

-- expect: error
SELECT * FROM p JOIN q;
SELECT * FROM p JOIN q USING (nothing);
SELECT * FROM p JOIN q USING (k, k);
SELECT v FROM p JOIN q USING (k);
SELECT * FROM p JOIN q ON p.k;
SELECT * FROM p JOIN q ON true JOIN r USING (k);
SELECT * FROM p JOIN (SELECT t AS k FROM q) s USING (k);
