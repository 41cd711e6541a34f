-- Window functions and their frames.

SELECT id, row_number() OVER (ORDER BY k, id), rank() OVER (ORDER BY k), dense_rank() OVER (ORDER BY k DESC) FROM p;
SELECT id, ntile(4) OVER (ORDER BY born, id), percent_rank() OVER (ORDER BY city), cume_dist()
    OVER (ORDER BY city) FROM person;
SELECT id, sum(v) OVER () FROM p;
SELECT id, sum(v) OVER (ORDER BY k) FROM p;
SELECT id, sum(v) OVER (PARTITION BY t) FROM p;
SELECT id, sum(v) OVER (PARTITION BY t ORDER BY id DESC) FROM p;
SELECT last_value(x) OVER (ORDER BY x), nth_value(x, 2) OVER (ORDER BY x) FROM (VALUES (1), (2)) v (x);
SELECT rank() OVER (ORDER BY x) FROM (VALUES (0::float8), ('-0'), ('NaN'), ('NaN'), (NULL)) v (x);
SELECT count(*) OVER (PARTITION BY x) FROM (VALUES (1.0), (1.00)) v (x);
SELECT id, lag(v, 2, 0.5) OVER (ORDER BY id), lead(t, 1, 'none') OVER (ORDER BY id) FROM p;
SELECT id, lag(v, NULL) OVER (ORDER BY id), lead(v, -1) OVER (ORDER BY id) FROM p;
SELECT id, count(*) OVER w, sum(v) OVER (w ORDER BY id) FROM p WINDOW w AS (PARTITION BY k);
SELECT id, sum(v) OVER w2 FROM p WINDOW w AS (PARTITION BY k), w2 AS (w ORDER BY id ROWS 1 PRECEDING);
SELECT id, count(*) OVER (ORDER BY k RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM p;
SELECT id, count(*) OVER (ORDER BY k DESC RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM p;
SELECT id, count(*) OVER (ORDER BY xi4 RANGE BETWEEN 2147483647 PRECEDING AND 2147483647 FOLLOWING) FROM a;
SELECT id, count(*) OVER (ORDER BY n2 RANGE 0.5 PRECEDING) FROM a;
SELECT id, count(*) OVER (ORDER BY d RANGE 0.5 PRECEDING) FROM a;
SELECT id, count(*) OVER (ORDER BY t, k GROUPS 1 PRECEDING) FROM p;
SELECT id, count(*) OVER (ORDER BY born RANGE '10 years' PRECEDING) FROM person;
SELECT id, round(avg(cost) OVER (PARTITION BY person_id ORDER BY began RANGE BETWEEN interval '3 months' PRECEDING
    AND CURRENT ROW), 2) FROM visit;
SELECT id, began - lag(ended) OVER (PARTITION BY person_id ORDER BY began) FROM visit;
SELECT sum(x) OVER (ORDER BY n ROWS 1 PRECEDING)
    FROM (VALUES (1, 1e20::float8), (2, 1), (3, 1), (4, 'NaN'), (5, 1), (6, 1)) v (n, x);
SELECT sum(x) OVER (ORDER BY n ROWS CURRENT ROW) FROM (VALUES (1, 1.000), (2, 2), (3, NULL)) v (n, x);
SELECT kind, round(100 * sum(cost) / sum(sum(cost)) OVER (), 1), rank() OVER (ORDER BY count(*)) FROM visit
    GROUP BY kind;
SELECT id FROM p ORDER BY row_number() OVER (ORDER BY v, id) DESC LIMIT 3;
SELECT DISTINCT k, count(*) OVER (PARTITION BY k) FROM p;
SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY person_id ORDER BY began DESC) AS n FROM visit) s WHERE n = 1;
SELECT row_number() OVER (), count(*) OVER (ORDER BY 1);

-- expect: refusal matching EXCLUDE
SELECT id, sum(v) OVER (ORDER BY k RANGE UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) FROM p;
SELECT id, sum(v) OVER (ORDER BY k RANGE UNBOUNDED PRECEDING EXCLUDE TIES) FROM p;

-- expect: error
SELECT row_number();
SELECT abs(1) OVER ();
SELECT 1 FROM p WHERE rank() OVER () = 1;
SELECT 1 FROM p HAVING rank() OVER () = 1;
SELECT sum(rank() OVER ()) FROM p;
SELECT array_agg(k ORDER BY v) OVER () FROM p;
SELECT ntile(0) OVER ();
SELECT nth_value(1, 0) OVER ();
SELECT count(*) OVER w;
SELECT count(*) OVER (ORDER BY k ROWS -1 PRECEDING) FROM p;
SELECT count(*) OVER (ORDER BY k ROWS NULL PRECEDING) FROM p;
SELECT count(*) OVER (ORDER BY k ROWS UNBOUNDED FOLLOWING) FROM p;
SELECT count(*) OVER (ORDER BY k ROWS k PRECEDING) FROM p;
SELECT count(*) OVER (ORDER BY k, v RANGE 1 PRECEDING) FROM p;
SELECT count(*) OVER (ORDER BY t RANGE 1 PRECEDING) FROM p;
SELECT count(*) OVER (GROUPS 1 PRECEDING) FROM p;

-- expect: refusal matching always empty
SELECT id, count(*) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 3 PRECEDING) FROM p;
