"""Generated queries in the shapes that an ordinary client sends, and `postgres_fdw` never does.

The templates are written as in `generated_sql`. Most read the small tables: p is the outer query's, q that of a
subquery or the other side of a join, and r is one level further in. Their expressions cannot fail, so that any error
is a fault, and their results do not depend on the order of the rows.
"""

import itertools
from collections.abc import Iterator

from generated_sql import Generator, Node, Query, grammar

# What a kind is once the depth is used up.
LEAVES = grammar(
    pvalue="p.`k,v`; p.`k,v,id`; (p.k `+,-` p.v); coalesce(p.k, `0,p.v`); nullif(p.v, `1,2`); `0,1,3,NULL::int`",
    qvalue="q.`k,v`; q.`k,v,id`; (q.k `+,-` q.v); coalesce(q.k, `0,q.v`); q.`k,v`::`bigint,numeric`",
    rvalue="r.`k,v`; r.`k,v,id`; (r.k - 1); coalesce(r.v, 0)",
    ptest="""(p.`k,v` {than} `1,2,p.id`); (p.`k,v,t` IS `,NOT` NULL); (p.t {than} '`a,b`'); (p.id = `0,3`);
        ((p.k, p.v) {than} (`1,2`, `1,2,NULL`)); ((p.k, p.v) `IN,NOT IN` ((1, 1), (2, `2,NULL`), (`4,NULL`, 0)));
        ((p.k, p.t) IS `NULL,NOT NULL`); ((p.k, p.v) IS `,NOT` DISTINCT FROM (`1,2,NULL`, `1,NULL`))""",
    qtest="(q.`k,v` {than} `1,2`); (q.`k,v,t` IS `,NOT,NOT` NULL); (q.id `<,>` `0,3,5`)",
    rtest="(r.`k,v` {than} `1,2`); (r.`k,v` IS NOT NULL); (r.k {than} q.`k,v`); (r.`k,v` = q.k); (r.k = q.k)",
    link="""(q.k = p.k); (q.`k,v` = p.`k,v`); (q.t = p.t); (q.`k,v,id` {than} p.`k,v,id`);
        (q.k IS `,NOT` DISTINCT FROM p.k); (q.k = p.k AND q.`v,id` {than} p.`v,id`); (q.k + 1 = p.v);
        ((q.k, q.v) {than} (p.k, p.v)); (q.k = p.k OR q.v = p.v); (q.id BETWEEN p.k AND p.v + 2)""",
    json="doc.`obj,obj,arr,val,raw::json`",
    jsonb="doc.`obj,obj,arr,val,raw`::jsonb",
    stamp="visit.`began,ended`; visit.began::date::timestamp; a.ts",
    instant="({stamp} AT TIME ZONE {place}); {stamp}::timestamptz",
    period="""(visit.ended - visit.began); age(visit.ended, a.`ts,dt`); (a.ts - visit.began);
        interval '`1 mon,-1 day,36 hours,1 year 2 mons -3 days 04:05:06.7,90 minutes`'""",
)

RULES = grammar(
    than="`=,=,<>,<,<=,>,>=`",
    quantified="`IN,NOT IN`; `IN,NOT IN`; {than} `ANY,ALL`",
    total="count(*); `count,sum,min,max,avg`({qvalue}); count(DISTINCT q.`k,v`); coalesce(sum(q.v), -1); count(*) + 1",
    where="WHERE {link}; WHERE {link}; WHERE {link} `AND,OR` {qtest}; WHERE {qtest}; WHERE {ptest}; WHERE `true,false`",
    cut="LIMIT `0,1,2`; OFFSET `1,2`; LIMIT `1,2` OFFSET 1; FETCH FIRST `1,2` ROWS `ONLY,WITH TIES`",
    # One column, and any number of rows.
    values="""SELECT {qvalue} FROM q {where}; SELECT {qvalue} FROM q {where}; SELECT DISTINCT {qvalue} FROM q {where};
        SELECT {qvalue} FROM q {where} ORDER BY 1 {direction} {cut}; SELECT {total} FROM q {where};
        SELECT {total} FROM q {where} GROUP BY q.`k,t` `,HAVING count(*) > 1,HAVING min(q.v) <= p.v`;
        SELECT q.k + p.v FROM q {where}; SELECT {total} FROM q {where} HAVING count(*) {than} `0,1,p.k`;
        SELECT q.`k,v` FROM q {where} {combine} SELECT {rvalue} FROM r `,WHERE r.k = p.k,WHERE r.v < p.v`;
        SELECT `q.v,r.v` FROM q `,LEFT` JOIN r ON r.k = q.k `,AND r.id <> p.id` {where};
        SELECT `rank(),count(*),sum(q.v)` OVER (ORDER BY q.k) FROM q {where};
        SELECT s.k FROM (SELECT q.k FROM q {where}) s; VALUES (p.k), (`1,p.v,NULL`)""",
    # One column, and at most one row.
    scalar="""SELECT {total} FROM q {where}; SELECT {total} FROM q {where};
        SELECT {qvalue} FROM q WHERE q.id = p.`k,v,id`; SELECT {total} FROM q WHERE q.k = p.k GROUP BY q.k;
        SELECT {qvalue} FROM q {where} ORDER BY q.`v,t` {direction}, q.id LIMIT 1 `,,OFFSET 1`;
        SELECT DISTINCT q.k FROM q WHERE q.k = p.`k,v`; SELECT count(*) FROM ({values}) s;
        SELECT max(q.v) + p.v FROM q {where}; SELECT count(*) FROM q {where} HAVING count(*) `=,>` `0,1`;
        SELECT p.k WHERE {ptest}""",
    pvalue="""({scalar}); ({scalar}); coalesce(({scalar}), {pvalue}); ({pvalue} `+,-` {pvalue});
        (CASE WHEN {ptest} THEN {pvalue} `,ELSE {pvalue}` END); cardinality(ARRAY({values}))""",
    ptest="""({pvalue} {quantified} ({values})); ({pvalue} {quantified} ({values})); (`,NOT` EXISTS ({values}));
        (`,NOT` EXISTS (SELECT `1,*` FROM q {where})); ({pvalue} {than} ({scalar}));
        ((p.k, p.v) {quantified} (SELECT q.k, q.v FROM q {where})); (p.t {quantified} (SELECT q.t FROM q {where}));
        ((p.k, p.v) {than} (SELECT q.k, q.v FROM q WHERE q.id = `p.id,1,4,0`));
        ({pvalue} {than} `ANY,ALL` (ARRAY({values})))""",
    condition="""{ptest}; {ptest}; ({ptest} `AND,OR,OR` {ptest}); (NOT {ptest}); (NOT ({ptest} `AND,OR` {ptest}));
        ({ptest} IS `,NOT` `TRUE,FALSE,UNKNOWN`); (CASE WHEN {ptest} THEN {ptest} ELSE `true,false,NULL` END)""",
    qtest="""({qvalue} {quantified} (SELECT {rvalue} FROM r WHERE {rtest}));
        (`,NOT` EXISTS (SELECT FROM r WHERE {rtest}));
        ({qvalue} {than} (SELECT `count(*),max(r.v)` FROM r WHERE {rtest}))""",
    rtest="(r.k = q.k `AND,OR` r.`v,id` {than} p.`v,id`); (r.`k,v` {than} p.k)",
    link="({link} `AND,OR` {link}); (NOT {link}); (q.k = p.k AND {qtest}); (q.k = p.k)",
    join="`INNER,LEFT,RIGHT,FULL` JOIN",
    combine="`UNION,INTERSECT,EXCEPT` `,ALL`",
    pair="""SELECT `k,v`, `v,k,1` FROM `p,q,r` `,,WHERE k IS NOT NULL,WHERE id > 2`;
        SELECT k::numeric, v::bigint FROM q;
        (SELECT k, v FROM `p,q` ORDER BY id DESC LIMIT 5); VALUES (1, 1), (NULL::int, NULL::int), (1, 1)""",
    partition="PARTITION BY p.`k,t`; PARTITION BY p.id % 2; PARTITION BY p.k IS NULL; PARTITION BY 1 + 1",
    bounds="""`UNBOUNDED,2,1,0` PRECEDING; CURRENT ROW;
        BETWEEN `UNBOUNDED PRECEDING,2 PRECEDING,CURRENT ROW` AND `CURRENT ROW,1 FOLLOWING,UNBOUNDED FOLLOWING`;
        BETWEEN `3,2` PRECEDING AND `1,2` PRECEDING; BETWEEN 1 FOLLOWING AND `2,UNBOUNDED` FOLLOWING""",
    # Its order has ties, so it is only for functions that treat peers alike.
    peers="{partition} ORDER BY p.`k,v` {direction}; ORDER BY p.`k,v` {direction}",
    sequence="{partition} ORDER BY p.`v,t` {direction}, p.id; ORDER BY p.`k,t` {direction}, p.id DESC",
    summary="""count(*); `count,sum,min,max,avg,stddev,var_pop,bit_or`(p.`k,v`); `min,max`(p.t); bool_`and,or`(p.k > 1);
        `sum(p.v),count(*)` FILTER (WHERE p.k {than} 2); `sum,avg`(p.v / 3.0)""",
    window="""{summary} OVER ({peers} `RANGE,GROUPS` {bounds}); {summary} OVER ({sequence} ROWS {bounds});
        {summary} OVER (`,{partition},{peers}`); `rank,dense_rank,percent_rank,cume_dist`() OVER ({peers});
        `row_number(),ntile(3),ntile(20),lag(p.v),lead(p.t)` OVER ({sequence});
        `lag,lead`(p.v, `0,2,-1,p.k`, `-1,p.id,NULL`) OVER ({sequence});
        `first_value,last_value,array_agg,json_agg`(p.`v,t`) OVER ({sequence} `,ROWS {bounds}`);
        nth_value(p.v, `1,2,3`) OVER ({sequence} `,ROWS {bounds}`);
        string_agg(p.t, '-') OVER ({sequence} ROWS {bounds})""",
    sets="""`ROLLUP,CUBE` (p.k, p.t); p.k, `ROLLUP,CUBE` (p.t); ROLLUP ((p.k, p.t));
        DISTINCT ROLLUP (p.k), CUBE (p.k, p.t);
        GROUPING SETS (p.k, p.t, `(),p.k`); GROUPING SETS ((p.k, p.t), (), ()); ROLLUP (p.t), ROLLUP (p.k)""",
    listed="a.`i2,i8,n2,n,d,t,xt,v,dt,tm,ts,f,bin`",
    collected="""`array_agg,json_agg,jsonb_agg`({listed} ORDER BY {key} {direction}, a.id);
        string_agg(a.`t,xt,v`, `'-',a.v,NULL` ORDER BY {key} {direction}, a.id DESC);
        array_agg(DISTINCT a.t ORDER BY a.t {direction}); string_agg(DISTINCT a.v, '+' ORDER BY a.v {direction});
        `json,jsonb`_object_agg(a.id, {listed} ORDER BY a.id); `stddev,stddev_pop,variance,var_pop`(a.`i4,i8,n2,n`);
        percentile_cont(`0,0.25,0.5,0.9,1`) WITHIN GROUP (ORDER BY `a.i4,a.n2,a.d,a.ts - a.dt` {direction});
        `percentile_disc(0),percentile_disc(0.3),percentile_disc(1),mode()`
            WITHIN GROUP (ORDER BY {listed} {direction});
        percentile_`cont,disc`(ARRAY[0.25, `0.5,NULL`, 1]) WITHIN GROUP (ORDER BY a.`i2,n2`);
        `sum,avg,min,max`(a.ts - a.dt); count(DISTINCT (a.f, a.`i2,v`))""",
    step="'`a,b,c,d,e,0,missing`'; `0,1,2,-1,9`; doc.id % 3; '`a,c,d`'",
    path="'{c,0}'; '{d,e}'; '{d,e,f}'; '{c,1,1,0}'; '{1,b,-1}'; '{}'; '{c,x}'; ARRAY['`c,0`', `'1',NULL`]",
    sample="""'{"a":`1,2.5,3,null`}'; '{"c":[`1,100,null`]}'; '[`,1,2,null,"x",[1]`]'; '[{"a":`1,2`}]'; '{}';
        '`42,"text",1.5,true`'""",
    json="({json} -> ({step})); ({json} #> {path}); {jsonb}::json; json_build_`array,object`('k', {json})",
    jsonb="""({jsonb} -> ({step})); ({jsonb} #> {path}); {json}::jsonb; jsonb_build_`array,object`('k', {json});
        ({jsonb} || `{jsonb},{sample}`); jsonb_strip_nulls({jsonb})""",
    from_json="""{json}; {jsonb}; (`{json},{jsonb}` ->> ({step})); (`{json},{jsonb}` #>> {path});
        ({jsonb} `@>,<@,=,<` `{sample},{sample},{jsonb}`); ({jsonb} ? '`a,x,text,e`');
        ({jsonb} `?|,?&` ARRAY['a', '`b,x`']); json_typeof({json}); jsonb_typeof({jsonb}); `{json},{jsonb}`::text""",
    place="'`UTC,America/Chicago,Europe/Berlin,Asia/Kathmandu,Australia/Lord_Howe`'",
    part="'`second,minute,hour,day,month,quarter,year,decade,century,milliseconds`'",
    layout="""'`YYYY-MM-DD,HH24:MI:SS,Mon YYYY,FMDay FMDDth,IYYY-IW-ID,HH12:MI am,DDD Q W WW,Month DY,SS.MS US,J`'""",
    stamp="""({stamp} `+,-` {period}); date_trunc(`{part},'week'`, {stamp}); ({instant} AT TIME ZONE {place});
        `greatest,least,coalesce`({stamp}, {stamp});
        date_bin('`15 minutes,7 days`', {stamp}, timestamp '2023-06-01')""",
    instant="""({instant} `+,-` {period}); date_trunc({part}, {instant});
        date_trunc('`day,month`', {instant}, {place})""",
    period="""({stamp} - {stamp}); ({instant} - {instant}); age({stamp}, {stamp}); ({period} `+,-` {period});
        (- {period}); ({period} `*,/` `2,3,0.7,a.i2`); justify_`days,hours,interval`({period});
        date_trunc({part}, {period}); make_interval(`months,days,hours,secs` => a.i2)""",
    from_dates="""{stamp}; {instant}; {period}; `{stamp},{instant}`::`date,time,text`; ({period} {than} {period});
        extract(`year,month,day,hour,minute,second,epoch,quarter` FROM `{stamp},{instant},{period}`);
        extract(`dow,isodow,doy,week,isoyear` FROM `{stamp},{stamp}::date`); date_part({part}, `{stamp},{period}`);
        to_char(`{stamp},{instant},{stamp}::date`, {layout}); ({stamp} {than} `{instant},a.dt`);
        (({stamp}, `{stamp},{period}`) OVERLAPS ({stamp}, {stamp}));
        to_`date,timestamp`(to_char({stamp}, 'DD Mon YYYY HH24:MI'), 'DD Mon YYYY HH24:MI')""",
)

SHAPES = grammar(
    subqueries="""SELECT p.id FROM p WHERE {condition}; SELECT p.id FROM p WHERE {condition};
        SELECT p.id, {condition} FROM p; SELECT p.id, {pvalue} FROM p; SELECT p.id, ({scalar}) AS s, {ptest} FROM p;
        SELECT p.id, ARRAY(SELECT * FROM ({values}) s ORDER BY 1 {direction}) FROM p;
        SELECT p.id, count(*) FROM p GROUP BY p.id, p.k, p.v, p.t HAVING {condition};
        SELECT p.k, sum(p.v) FROM p GROUP BY p.k HAVING `sum(p.v),count(*)` {quantified}
            (SELECT q.v FROM q `,WHERE q.k = p.k,WHERE q.id > p.k`);
        SELECT p.id FROM p ORDER BY `({scalar}),{condition}` {direction}, p.id `,LIMIT 4`;
        SELECT p.id, o.id AS other FROM p `INNER,LEFT,RIGHT` JOIN r o ON o.k {than} p.k `AND,OR` {ptest};
        SELECT p.t, `sum,max,count`(({scalar})), count(*) FILTER (WHERE {condition}) AS n FROM p GROUP BY p.t;
        SELECT {condition}, count(*) FROM p GROUP BY 1;
        SELECT a.id FROM a WHERE `,a.f OR,NOT` a.`i2,i8,n2,d` {quantified}
            (SELECT b.`i4,n4,r` FROM b WHERE b.`part,i2` {than} a.`part,i4`);
        SELECT a.id, a.`xt,v` {quantified} (SELECT b.xt FROM b WHERE b.`dt,ts` {than} a.`dt,ts`) FROM a""",
    lateral="""SELECT p.id, l.x FROM p, LATERAL ({values}) l (x) `,WHERE l.x IS NOT NULL`;
        SELECT p.id, l.x FROM p `INNER,LEFT,LEFT` JOIN LATERAL (`{values},{scalar}`) l (x) ON `true,l.x {than} p.v`;
        SELECT p.id, l.* FROM p LEFT JOIN LATERAL
            (SELECT q.v, q.t, 1 AS one, p.k FROM q {where} ORDER BY q.v {direction}, q.id LIMIT `1,2`) l ON true;
        SELECT p.id, l.x, m.n FROM p CROSS JOIN LATERAL ({values}) l (x)
            CROSS JOIN LATERAL (SELECT count(*) AS n FROM r WHERE r.k {than} l.x) m;
        SELECT p.id, g FROM p `INNER,LEFT` JOIN `,LATERAL` generate_series(p.`k,v`, `3,p.id`) g ON `true,g <> p.v`;
        SELECT p.id, u.* FROM p, unnest(ARRAY[p.k, p.v, `1,NULL`]) WITH ORDINALITY u (x, n) WHERE {ptest}""",
    joins="""SELECT p.id, q.id AS other FROM p `INNER,LEFT,RIGHT` JOIN q ON {link} `,,WHERE {ptest},WHERE {qtest}`;
        SELECT p.id, q.id AS other FROM p {join} q ON p.k = q.k AND `p.v {than} q.v,p.t > 'a',q.v IS NULL,false`;
        SELECT k, p.k AS pk, q.k AS qk, p.id, q.t FROM p {join} q USING (k) `,WHERE k > 1,WHERE k IS NULL`;
        SELECT * FROM (SELECT k, v, id FROM p) x NATURAL {join} (SELECT t, `v,v AS w`, k::`int,numeric` FROM q) y;
        SELECT k, v, count(*), count(r.id) AS n FROM p {join} q USING (k, v) {join} r USING (k, v) GROUP BY k, v;
        SELECT * FROM (SELECT t, v, k FROM p) x {join} (SELECT k, id, t FROM `q,r`) y USING (t, k);
        SELECT * FROM p {join} r USING (`k,t`);
        SELECT p.id, q.v, r.t FROM p {join} (q {join} r ON q.k = r.k) ON p.k = `q.k,r.v` `,WHERE r.id IS NULL`;
        SELECT p.id, s.* FROM p {join} (SELECT k, 1 AS one, coalesce(v, 9) AS w FROM q) s ON s.k = p.k""",
    set_operations="""{pair} {combine} {pair} ORDER BY 1 {direction}, 2; {pair} {combine} {pair} {combine} {pair};
        {pair} {combine} ({pair} {combine} {pair});
        SELECT t FROM p {combine} SELECT t FROM `q,r` ORDER BY t {direction} {cut};
        SELECT x, count(*) FROM ({pair} {combine} {pair}) s (x, y) `,WHERE y IS NULL` GROUP BY x""",
    windows="""SELECT p.id, {window} FROM p; SELECT p.id, {window} AS x, {window} AS y FROM p `,WHERE {ptest}`;
        SELECT * FROM (SELECT p.id, p.k, {window} AS w FROM p) s WHERE `w IS NOT NULL,k = 1,id > 4`;
        SELECT p.k, sum(`sum(p.v),count(*)`) OVER (ORDER BY p.k {direction} `ROWS,RANGE` {bounds})
            FROM p GROUP BY p.k""",
    grouping="""SELECT p.k, p.t, grouping(p.k, p.t), {summary} FROM p `,WHERE {ptest},WHERE false` GROUP BY {sets};
        SELECT p.k, p.t, {summary} FROM p GROUP BY {sets} HAVING `p.k IS NULL,p.t = 'a',grouping(p.t) = 1`;
        SELECT DISTINCT ON (p.k) p.k, p.id FROM p ORDER BY p.k {direction}, {pvalue} + 0 {direction}, p.id
            `,LIMIT 3`;
        SELECT DISTINCT ON (p.t, p.v % 2) * FROM p WHERE {ptest} ORDER BY p.v % 2, p.t {direction}, p.id DESC;
        SELECT * FROM (SELECT * FROM p ORDER BY p.`k,v,t` {direction} FETCH FIRST `1,2,4` ROWS WITH TIES) s;
        SELECT p.id FROM p ORDER BY p.`k,v,t` {direction}, p.id OFFSET `0,3` ROWS FETCH NEXT `,2,20` ROWS ONLY;
        SELECT min(a.id), {collected} FROM a `,GROUP BY a.part,GROUP BY a.f,WHERE a.id < 0`;
        SELECT a.part, {collected} FILTER (WHERE a.`f,i2 > 3`) AS x, {collected} AS y FROM a GROUP BY a.part""",
    ctes="""WITH c AS `,MATERIALIZED,NOT MATERIALIZED` (SELECT * FROM p WHERE {ptest})
            SELECT x.id, y.v FROM c x {join} c y ON x.k = y.`k,v`;
        WITH q AS (SELECT * FROM `q,r` WHERE id > `1,3`) SELECT p.id FROM p WHERE {condition};
        SELECT p.id, (WITH c (x) AS ({values}) SELECT count(*) FROM c WHERE x >= (SELECT min(x) FROM c)) FROM p;
        WITH RECURSIVE c (k) AS (SELECT p.k FROM p WHERE {ptest}
            UNION SELECT q.`v,id` FROM c `INNER,LEFT` JOIN q ON q.k {than} c.k) SELECT * FROM c;
        WITH RECURSIVE c (k, depth) AS (SELECT k, 0 FROM r UNION `,ALL` SELECT p.v, depth + 1
            FROM c `INNER,LEFT` JOIN p ON p.k {than} c.k AND p.id < 6 WHERE depth < 2)
            SELECT depth, count(*), sum(k) FROM c GROUP BY depth;
        WITH RECURSIVE c (id, path) AS (SELECT id, ARRAY[id] FROM p WHERE {ptest}
            UNION ALL SELECT q.`k,v`, path || q.id FROM c JOIN q USING (id) WHERE q.id <> ALL (path[2:])) TABLE c""",
    json="""SELECT doc.id, {from_json} FROM doc; SELECT doc.id, {from_json} FROM doc;
        SELECT doc.id FROM doc ORDER BY {jsonb} {direction}, doc.id; SELECT count(DISTINCT {jsonb}) FROM doc;
        SELECT `json,jsonb`_agg(`{json},{jsonb}` ORDER BY doc.id) FROM doc;
        SELECT doc.id, e.* FROM doc, json_array_elements`,_text`(doc.arr) `,WITH ORDINALITY` e;
        SELECT doc.id, e.* FROM doc LEFT JOIN jsonb_`each,each_text,object_keys`(doc.obj::jsonb) e ON true""",
    dates="SELECT visit.id, {from_dates} FROM visit JOIN a ON a.id = visit.id",
)


class ShapeGenerator(Generator):
    def expression(self, kind: str, depth: int, scope: str) -> Node:
        if kind in LEAVES and (depth <= 0 or kind not in RULES):
            return self.fill(kind, self.pick(LEAVES[kind]), 0, scope)
        if kind in RULES:
            # Only a kind that has leaves can hold itself, and so uses up depth.
            return self.fill(kind, self.pick(RULES[kind]), depth - (kind in LEAVES), scope)
        return super().expression(kind, depth, scope)

    def shapes(self, topic: str) -> Iterator[Query]:
        """Takes the topic's templates in turn."""
        for template in itertools.cycle(SHAPES[topic]):
            depth = self.chance.choice([1, 1, 2])
            # A hole is often filled with a mere leaf, so the longer of two drafts tries more.
            drafts = [self.fill("query", self.pick([template]), depth, "a") for _ in range(2)]
            yield Query(max(drafts, key=lambda draft: len(str(draft))), infallible=True)
