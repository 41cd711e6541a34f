-- Subqueries and functions in FROM that read the tables before them.

SELECT person.id, l.cost FROM person LEFT JOIN LATERAL (SELECT cost FROM visit WHERE person_id = person.id
    ORDER BY began DESC LIMIT 1) l ON true;
SELECT person.id, l.cost FROM person INNER JOIN LATERAL (SELECT cost FROM visit WHERE person_id = person.id
    ORDER BY began DESC LIMIT 1) l ON true;
SELECT id, twice, more FROM p, LATERAL (SELECT k * 2 AS twice) x, LATERAL (SELECT twice + 1 AS more) y;
SELECT p.id, l.* FROM p, LATERAL (SELECT count(*), max(v) FROM q WHERE q.k = p.k) l;
SELECT p.id, l.* FROM p LEFT JOIN LATERAL (SELECT count(*) FROM q WHERE q.k = p.k) l ON l.count > 1;
SELECT p.id, l.* FROM p LEFT JOIN LATERAL (SELECT 1 AS one, p.v WHERE p.k > 1) l ON true;
SELECT p.id, l.* FROM p, LATERAL (VALUES ('k', k), ('v', v)) l (name, value);
SELECT p.id, l.* FROM p, LATERAL (SELECT p.k AS x UNION SELECT p.v) l;
SELECT p.id, l.* FROM p, LATERAL (SELECT DISTINCT ON (q.k) q.k, q.v FROM q WHERE q.id > p.id ORDER BY q.k, q.id) l;
SELECT p.id, l.* FROM p, LATERAL (SELECT k, count(*) FROM q WHERE q.id < p.id GROUP BY ROLLUP (k)) l;
SELECT k, l.v FROM (SELECT k FROM p) x, LATERAL (SELECT v FROM q WHERE q.k = x.k ORDER BY id OFFSET 1) l;
SELECT p.id, l.* FROM p LEFT JOIN q USING (id), LATERAL (SELECT coalesce(q.k, p.k)) l;
SELECT p.id, l.x FROM p, LATERAL (SELECT * FROM q, LATERAL (SELECT p.k + q.k AS x) i WHERE q.id < 3) l;
SELECT id, g FROM p, generate_series(1, k) g;
SELECT id, g, n FROM p LEFT JOIN generate_series(2, k) WITH ORDINALITY s (g, n) ON true;
SELECT id, word FROM person CROSS JOIN unnest(string_to_array(name, ' ')) word;
SELECT id, upper FROM p, upper(t);
SELECT id, e.key, x FROM doc, json_each(obj) e,
    json_array_elements(CASE json_typeof(e.value) WHEN 'array' THEN e.value END) x;
SELECT id, generate_series(1, k) FROM p ORDER BY 1 DESC, 2 LIMIT 7;

-- expect: answer or refusal
SELECT * FROM ROWS FROM (generate_series(1, 2), unnest(ARRAY['a']));

-- expect: error
SELECT * FROM p RIGHT JOIN LATERAL (SELECT p.k) l ON true;
SELECT * FROM p FULL JOIN LATERAL (SELECT p.k) l ON true;
SELECT * FROM LATERAL (SELECT p.k) l, p;
SELECT * FROM p, LATERAL (SELECT max(p.k)) l;
