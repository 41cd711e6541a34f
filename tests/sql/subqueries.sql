-- Subqueries as conditions and as values, with NULLs on either side.

SELECT 1 IN (SELECT x FROM (VALUES (1), (NULL)) v (x));
SELECT 1 NOT IN (SELECT x FROM (VALUES (1), (NULL)) v (x));
SELECT 3 IN (SELECT x FROM (VALUES (1), (NULL)) v (x));
SELECT 3 NOT IN (SELECT x FROM (VALUES (1), (NULL)) v (x));
SELECT NULL::int IN (SELECT x FROM (VALUES (1), (NULL)) v (x));
SELECT NULL::int NOT IN (SELECT x FROM (VALUES (1), (NULL)) v (x));
SELECT NULL::int IN (SELECT 1 WHERE false);
SELECT NULL::int NOT IN (SELECT 1 WHERE false);
SELECT NULL::int < ALL (SELECT 1 WHERE false);
SELECT NULL::int < ANY (SELECT 1 WHERE false);
SELECT 1 > ALL (VALUES (1), (NULL::int));
SELECT 1 > ANY (VALUES (1), (NULL::int));
SELECT 1 = ALL (VALUES (1), (NULL::int));
SELECT 1 <> ANY (VALUES (1), (NULL::int));
SELECT 3 > ALL (VALUES (1), (NULL::int));
SELECT 3 > ANY (VALUES (1), (NULL::int));
SELECT 3 = ALL (VALUES (1), (NULL::int));
SELECT 3 <> ANY (VALUES (1), (NULL::int));
SELECT (SELECT 1 WHERE false), EXISTS (SELECT NULL), ARRAY(SELECT 1 WHERE false);
SELECT 1 IN (2, (SELECT 1)), 1 IN ((VALUES (1), (2))), 1.0 IN (SELECT 1);
SELECT (SELECT (SELECT (SELECT x))) FROM (VALUES (1), (2)) v (x);
SELECT id FROM p WHERE k NOT IN (SELECT k FROM q);
SELECT id FROM p WHERE k NOT IN (SELECT k FROM q WHERE k IS NOT NULL);
SELECT id FROM p WHERE k NOT IN (SELECT k FROM q WHERE false);
SELECT id FROM p WHERE k NOT IN (SELECT k FROM q WHERE q.id > p.id);
SELECT id FROM p WHERE id = 0 OR k NOT IN (SELECT k FROM q);
SELECT id FROM p WHERE id = 0 OR k NOT IN (SELECT k FROM q WHERE k IS NOT NULL);
SELECT id FROM p WHERE id = 0 OR k NOT IN (SELECT k FROM q WHERE false);
SELECT id FROM p WHERE id = 0 OR k NOT IN (SELECT k FROM q WHERE q.id > p.id);
SELECT id FROM p WHERE NOT (k IN (SELECT k FROM q) AND id > 0);
SELECT id FROM p WHERE CASE WHEN k NOT IN (SELECT k FROM q) THEN true ELSE false END;
SELECT id FROM p WHERE 7 NOT IN (SELECT k FROM q);
SELECT id FROM p WHERE t NOT IN (SELECT NULL::text);
SELECT id FROM p WHERE (k IN (SELECT k FROM q)) IS NULL;
SELECT id FROM p WHERE 0 IN (SELECT count(*) FROM q WHERE q.k = p.k);
SELECT id FROM p WHERE EXISTS (SELECT count(*) FROM q WHERE q.k = p.k);
SELECT id FROM p WHERE EXISTS (SELECT count(*) FROM q WHERE q.k = p.k OFFSET 1);
SELECT id FROM p WHERE EXISTS (SELECT count(*) FROM q WHERE q.k = p.k LIMIT 0);
SELECT id FROM p WHERE EXISTS (SELECT 1 FROM q WHERE q.k = p.k);
SELECT id FROM p WHERE EXISTS (SELECT 1 FROM q WHERE q.k = p.k OFFSET 1);
SELECT id FROM p WHERE EXISTS (SELECT 1 FROM q WHERE q.k = p.k LIMIT 0);
SELECT id FROM p WHERE EXISTS (SELECT 1 / 0 FROM q WHERE q.k = p.k);
SELECT id FROM p WHERE NOT EXISTS (SELECT FROM q WHERE q.k = p.k HAVING count(*) > 1);
SELECT id FROM p WHERE NOT EXISTS (SELECT FROM q WHERE q.k = p.k AND NOT EXISTS (SELECT FROM r WHERE r.k = q.k
    AND r.v = p.v));
SELECT id, (SELECT count(*) FROM q WHERE q.k = p.k) FROM p;
SELECT id, (SELECT count(*) + 1 FROM q WHERE q.k = p.k) FROM p;
SELECT id, (SELECT coalesce(max(v) + 1) IS NULL FROM q WHERE q.k = p.k) FROM p;
SELECT id, (SELECT sum(v) FROM q WHERE q.k = p.k) FROM p;
SELECT id, (SELECT array_agg(v ORDER BY id) FROM q WHERE q.k = p.k) FROM p;
SELECT id, (SELECT count(*) FROM q WHERE q.k = p.k GROUP BY q.k) FROM p;
SELECT id, (SELECT count(*) FROM q WHERE q.k IS NOT DISTINCT FROM p.k) FROM p;
SELECT id, (SELECT sum(q.v * p.v) FROM q) FROM p;
SELECT id, (SELECT 'found' FROM q WHERE q.id = p.k) FROM p;
SELECT id, (SELECT v FROM q WHERE q.k = p.k) FROM p WHERE k > 1;
SELECT id, CASE WHEN k > 1 THEN (SELECT v FROM q WHERE q.k = p.k) END FROM p;
SELECT (SELECT k FROM q) FROM p WHERE false;
SELECT k, (SELECT count(*) FROM q WHERE q.k = p.k) FROM p GROUP BY k;
SELECT k FROM p GROUP BY k HAVING count(*) >= ALL (SELECT count(*) FROM p GROUP BY k);
SELECT sum((SELECT count(*) FROM q WHERE q.k < p.k)) FROM p;
SELECT id, rank() OVER (ORDER BY (SELECT count(*) FROM q WHERE q.k = p.k)) FROM p;
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON q.id = (SELECT min(id) FROM r WHERE r.k = p.k);
SELECT p.id, q.id AS other FROM p LEFT JOIN q ON p.k = q.k AND EXISTS (SELECT FROM r WHERE r.k = p.v AND r.v = q.v);
VALUES ((SELECT max(k) FROM p)), (2);
SELECT id, (SELECT count(*) FROM (VALUES (1.0), (1.00)) w (y) WHERE y::text = x::text)
    FROM (VALUES (1, 1.0), (2, 1.00), (3, 1)) v (id, x);
SELECT (SELECT x::text) FROM (VALUES (0::float8), ('-0')) v (x);
SELECT id, (SELECT count(*) FROM q WHERE q.k = (obj ->> 'a')::numeric) FROM doc;
SELECT id, (SELECT cost FROM visit WHERE person_id = person.id ORDER BY began DESC LIMIT 1) FROM person;
SELECT id, EXISTS (SELECT 1 FROM visit WHERE person_id = person.id AND reason ILIKE '%flu%') FROM person;
SELECT id FROM person WHERE id NOT IN (SELECT person_id FROM visit);
SELECT id FROM person WHERE id NOT IN (SELECT person_id FROM visit WHERE kind = 'ER' AND person_id > 0);
SELECT count(*) FROM visit x WHERE EXISTS (SELECT 1 FROM visit y WHERE y.person_id = x.person_id
    AND y.began > x.ended AND y.began <= x.ended + interval '30 days');

-- expect: answer or refusal
SELECT id, (SELECT count(*) FROM (SELECT FROM q LIMIT p.k) s) FROM p;
SELECT id, (SELECT count(*) FROM q FULL JOIN r ON q.k = r.k AND r.v = p.v) FROM p;

-- expect: error
SELECT (SELECT k FROM q);
SELECT (SELECT v FROM q WHERE q.k = p.k) FROM p;
SELECT (SELECT 1, 2);
SELECT 1 IN (SELECT 1, 2);
SELECT ARRAY(SELECT 1, 2);
SELECT (SELECT p.v) FROM p GROUP BY k;

-- expect: refusal matching not a constant
SELECT id FROM p ORDER BY id LIMIT (SELECT count(*) FROM r) OFFSET (SELECT 1);

-- A negative zero is an outer value like any other.
SELECT x, (SELECT count(*) FROM (VALUES (-1.0::float8), (1)) u (y) WHERE y < x) FROM (VALUES ('-0'::float8), (5)) t (x);
SELECT id, k IN (SELECT rank() OVER (ORDER BY q.k) FROM q WHERE q.id > p.v) FROM p;

-- Lists on one value keep their NULL.
SELECT id, k IN (1, 2) AND k IN (3, 4), (k = 1 OR k = 2) AND (k = 3 OR k = 4) FROM p;
SELECT id FROM p WHERE k NOT IN (1, 2) OR k NOT IN (3, 4);
SELECT id FROM p WHERE NOT (k IN (1, 2) OR k NOT IN (1, 2));
