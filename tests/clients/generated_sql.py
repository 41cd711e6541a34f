"""Seeded tables, and queries on them in the shapes that `postgres_fdw` pushes down.

The grammar is a set of templates, separated by `;`. In a template:

    `x,y`       is x or y
    {kind}      is an expression of that kind that uses a column, or a literal if the kind has nothing else
    {kind?}     may also be a literal
    {kind@a}    uses only the table a, and is shallow
    {kind@g}    is an expression over aggregates
"""

import base64
import itertools
import os
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

SEED = os.environ.get("LAKEVIEW_SEED", "1")
QUERIES = int(os.environ.get("LAKEVIEW_QUERIES", "500"))
ROWS, PARTS = 40, 8
NAN, INFINITY = float("nan"), float("inf")


def split(text: str) -> list[str]:
    return [" ".join(part.split()) for part in text.split(";") if part.strip()]


def grammar(**kinds: str) -> dict[str, list[str]]:
    return {kind: split(text) for kind, text in kinds.items()}


def variants(template: str) -> list[str]:
    parts = [part.split(",") if n % 2 else [part] for n, part in enumerate(template.split("`"))]
    return ["".join(choice) for choice in itertools.product(*parts)]


def limits(bits: int) -> list[int]:
    top = 2 ** (bits - 1)
    return [-top, 1 - top, top - 1, top - 2, top // 2, 2 ** (bits // 2), 0, 1, -1, 2]


def encoded(*values: bytes) -> list[str]:
    return [base64.b64encode(value).decode() for value in values]


WHOLE = [-7, -3, -1, 1, 2, 3, 4, 5, 7, 10, 12, 25]
WORDS = ["a", "A", "ab", "abc", "Abc", "ABC", "b", "B", "banana", "a b", "Zoo", "10", "9", "a,b,c"]
ODD_TEXT = [
    *["", " ", "a ", "a  ", " a", "\ta\t", "a\nb", "a\n", "%", "_", "a%", "a_c", "100%", "\\", "a\\b", "a\\%", "it's"],
    *['"q"', "é", "É", "e\u0301", "ß", "Straße", "İ", "ı", "ǅ", "ΟΔΟΣ", "\u212a", "日本語", "😀", "\uffee", "a.c", "a"],
    "x" * 20,
]
FLOATS = [-2.5, -1, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 3.14, 7, 12.75]
ODD_FLOATS = [0.0, -0.0, NAN, INFINITY, -INFINITY, 0.1, 0.5, -0.5, 1.5, 1e-5, 1e15, 32767.5, 2.0**31, 2.0**63, 2.0**24]

# Name: kind, type, tame values, extreme values. The extremes are in a second column, whose name starts with x.
COLUMNS: dict[str, tuple[str, str, list[Any], list[Any]]] = {
    "f": ("bool", "BOOLEAN", [True, False], [True, False, None]),
    "i2": ("int4", "SMALLINT", WHOLE, limits(16)),
    "i4": ("int4", "INTEGER", [*WHOLE, 100, 365], [*limits(32), 2**24 + 1]),
    "i8": ("int8", "BIGINT", [*WHOLE, 1000], [*limits(64), 2**53, 2**53 + 1]),
    "n2": (
        "numeric",
        "DECIMAL(18,2)",
        split("-2.5; -1; 0.01; 0.1; 0.5; 1; 1.5; 2; 2.5; 3; 3.14; 19.99; 100"),
        split("9999999999999999.99; -9999999999999999.99; 0; -0.01; -0.5; 32767.5; 2147483647.49; 9999.99; 10000"),
    ),
    "n4": (
        "numeric",
        "DECIMAL(9,4)",
        split("-1.5; -0.125; 0.1; 0.3333; 1; 1.005; 2; 2.5; 7; 12.3456"),
        split("99999.9999; -99999.9999; 0; 0.0001; -0.0049; 0.005; 9.995; 0.9999"),
    ),
    "n0": ("numeric", "DECIMAL(38,0)", WHOLE, [10**38 - 1, 1 - 10**38, 10**19, 2**63, -(2**63), 2**53 + 1, 0, 1, -1]),
    "n": (
        "numeric",
        "DECIMAL",
        split("-3; -0.75; 0.1; 0.333333333333333333; 1; 1.5; 2; 3.141592653589793238; 10"),
        split(f"{'9' * 20}.{'9' * 18}; -{'9' * 20}.{'9' * 18}; 1e-18; -1e-18; 0; 0.499999999999999999; 1"),
    ),
    "r": ("float", "REAL", FLOATS, [*ODD_FLOATS, 3.4028234e38, -3.4028234e38, 1e-45, 1234567.0]),
    "d": ("float", "DOUBLE", FLOATS, [*ODD_FLOATS, 1.7976931348623157e308, -1e300, 5e-324, 2.0**53, 0.1 + 0.2]),
    "v": ("text", "VARCHAR(20)", WORDS, ODD_TEXT),
    "t": ("text", "TEXT", WORDS, [*ODD_TEXT, "ab" * 100]),
    "dt": (
        "date",
        "DATE",
        split("2023-01-31; 2023-12-31; 2024-01-01; 2024-01-31; 2024-02-29; 2024-03-31; 2021-01-03; 1999-12-31"),
        split("0001-01-01; 9999-12-31; 1969-12-31; 1970-01-01; 1900-02-28; 1582-10-10; 2000-01-01; 2262-04-12"),
    ),
    "tm": (
        "time",
        "TIME",
        split("01:02:03; 06:00:00; 09:30:00; 12:00:00; 12:00:00.25; 18:45:10.5; 23:00:00"),
        split("00:00:00; 00:00:00.000001; 23:59:59.999999; 23:59:59.5; 11:59:59.499999; 12:00:00"),
    ),
    "ts": (
        "timestamp",
        "TIMESTAMP",
        split("""2024-01-01 00:00:00; 2024-01-31 09:30:00; 2024-02-29 00:00:00; 2024-02-29 12:00:00.25;
            2023-12-31 23:59:59.5; 2024-03-31 02:30:00; 2021-01-03 18:45:10.123456"""),
        split("""0001-01-01 00:00:00; 9999-12-31 23:59:59.999999; 1969-12-31 23:59:59.5; 1970-01-01 00:00:00;
            1999-12-31 23:59:59.5; 2000-01-01 00:00:00.5; 1600-02-29 06:00:00.000001; 2262-04-12 00:00:00"""),
    ),
    "bin": ("bytea", "VARBINARY", encoded(b"a", b"ab", b"abc", b"B"), encoded(b"\0", b"a\0", b"\xff\x80", b"\\", b"'")),
}
TYPES = {"id": "INTEGER", "part": "INTEGER"} | {x + name: c[1] for name, c in COLUMNS.items() for x in ("", "x")}


def table(seed: str) -> list[dict[str, Any]]:
    """Whatever the seed, each column has all of its values, and NULLs."""
    chance = random.Random(seed)
    columns: dict[str, list[Any]] = {"id": list(range(ROWS)), "part": [n % PARTS for n in range(ROWS)]}
    for name, (_, _, tame, extreme) in COLUMNS.items():
        for column, values in ((name, tame), (f"x{name}", extreme)):
            filled = [*values, *chance.choices(values, k=ROWS - 4 - len(values)), *[None] * 4]
            columns[column] = chance.sample(filled, ROWS)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


# An int4 is a smallint or an integer, and a float is a real or a double.
UNIONS = {
    "int": ["int4", "int4", "int8"],
    "exact": ["int4", "int8", "numeric", "numeric"],
    "number": ["int4", "int8", "numeric", "numeric", "float"],
    "moment": ["date", "timestamp"],
    "any": split("bool; int4; int8; numeric; numeric; float; text") * 2 + split("date; time; timestamp; span; bytea"),
}
UNIONS["ordered"] = [kind for kind in UNIONS["any"] if kind != "bool"]


def passed(words: str) -> str:
    """A call whose only text is constant is not pushed down, for its collation. This takes on that of a column."""
    return f"(CASE WHEN a.id >= 0 THEN '`{words}`' ELSE a.t END)"


LITERALS = grammar(
    bool="`true,false`",
    int4="`1,2,3,5,10`; `1,2,7,100`; (-`1,2,3`); `2,3`::smallint; `0,1,4,32767,2147483647`",
    int8="`1,2,3,7,10`::bigint; (-`1,3`)::bigint; `3000000000,9007199254740993,9223372036854775807`",
    numeric="""`0.1,0.5,1.5,2.5,3.14`; `1.0,2.00,3.000,1.005,19.99`; (-`0.5,2.5,1.0`); `3,7,100`::numeric;
        `0.0,1e-20,1e20,1e40,0.333333333333333333333333,12345.678`""",
    # No -0, which postgres_fdw itself sends as 0.
    float="`0.1,0.5,1.5,2,3.14`::`real,float8`; (-2.5)::`real,float8`; '`NaN,Infinity,-Infinity,0,1e30`'::float8",
    text=r"'`a,A,ab,abc,b,B,banana,Zoo,9`'; '`a,b,c`'; '`,a ,é,É,%,_,\,it''s,日本語,😀`'; E'a\nb'",
    date="date '`2024-01-01,2024-02-29,2023-12-31`'; date '`2024-01-31,1969-12-31,0001-01-01,9999-12-31`'",
    time="time '`12:00,09:30,12:00:00.25,00:00,23:59:59.999999`'",
    timestamp="timestamp '`2024-01-01,2024-02-29 12:00:00.25,2024-01-31 09:30,1969-12-31 23:59:59.5,0001-01-01`'",
    span="""interval '`1 day,-3 days,1 month,-1 month,1 year,13 months,2 hours,36 hours,-90 minutes,0.5 seconds`';
        interval '`1 month 1 day,1 year -2 days 03:04:05.678,-1 day +1 hour,30 days,1 microsecond,0,400 years`'""",
    bytea=r"'`a,ab,,\x00,\xff80,\x5c`'::bytea",
    pattern=r"""'`a%,%a,%b%,_,a_c,A%,%,,__%,%a%a%,abc,_b%`'; '`é,É%,%ß%,%SS%,k,i,a_b,a.c,a_,% ,%''%,οδος,___`';
        '`%\%,\_,a\_c,%\\%,\\,a\%,\a%,a\\\%`'; '`%#%,a#_c,%\%,##`' ESCAPE '#'; '`a\b,\`' ESCAPE ''""",
    regex=r"""'`^a,b$,a.b,^$,a|B,[A-Z],(an)+,^.$,a*,(a)(b)?,a|ab,a+?,\d+,b{2}`';
        '`\w,\s,\W,\b,\y,\m.,[[:alpha:]],[[:upper:]],(.)\1,(?i)É,a(?=b),[^a],\\,(,***=.,\Aa\Z`'""",
    small="`0,1,2,3,5,30`; `1,2`; (-`1,2,30`); a.i2; a.part; (a.part - 4)",
    unit=passed("microseconds,milliseconds,second,minute,hour,day,week,month,quarter,year,decade,century,millennium"),
    field=passed("epoch,dow,isodow,doy,isoyear,julian"),
    clock=passed("epoch,hour,minute,second,milliseconds,microseconds"),
    encoding=passed("hex,base64,escape"),
    zone=passed("UTC,Europe/Berlin,+02"),
    # Sums of these lose little to the order of the rows.
    mild="a.`r,d`; (a.`r,d` `+,*,/` a.`i2,n2,r,d`); a.`i4,n4`::`real,float8`",
    key="a.`f,part,i2,n2,v,dt`",
    count="`0,1,3,10,100`",
    direction="`,ASC,DESC` `,NULLS FIRST,NULLS LAST`",
)


def case(first: str, others: str) -> str:
    return f"""; (CASE WHEN {{bool}} THEN {{{first}}} `ELSE {{{others}?}},ELSE {{{others}?}},` END);
        (CASE `{{number}} WHEN {{number?}},{{text}} WHEN {{text?}},{{moment}} WHEN {{moment?}}` THEN {{{others}?}}
        `,WHEN NULL THEN NULL` ELSE {{{first}}} END);
        (CASE WHEN {{bool}} THEN {{{others}?}} WHEN {{bool}} THEN {{{first}}} ELSE `NULL,{{{others}?}}` END)"""


def comparisons(kind: str) -> str:
    one, other = f"{{{kind}}}", f"{{{kind}?}}"
    return f"""; ({one} `=,<>,<,<=,>,>=` {other}); ({other} `=,<>,<,<=,>,>=` {one});
        ({one} `IS DISTINCT FROM {other},IS NOT DISTINCT FROM {other},BETWEEN {other} AND {other}`);
        ({one} `IN,NOT IN` ({other}, {other}, `{other},{other},NULL`));
        ({one} `= ANY,<> ALL,< ANY,>= ALL,<> ANY,= ALL` (ARRAY[{other}, `{other},{other},NULL`]))"""


CORE = grammar(
    bool="""({bool} `AND,OR` {bool}); ({bool} `AND,OR` {bool}); (NOT {bool}); ({any} IS `,NOT` NULL); {test}; {test};
        ({text} `LIKE,NOT LIKE,ILIKE,NOT ILIKE` {pattern}); ({text} `LIKE,ILIKE` `{pattern},{pattern},{text}`);
        ({text} `LIKE ANY,NOT LIKE ALL,ILIKE ANY` (ARRAY['a%', '%B%', `'_',NULL`])); {int4}::int::bool;
        ({number} NOT BETWEEN `,SYMMETRIC` {number?} AND {number?}); (CASE WHEN {bool} THEN {bool?} ELSE {bool} END)"""
    + comparisons("number") * 2
    + comparisons("text")
    + comparisons("moment"),
    test="".join(comparisons(kind) for kind in ("time", "bool", "bytea", "span")),
    int4="""({int4} `+,-,*,/,%` {int4?}); ({int4?} `+,-,*,/,%` {int4}); (- {int4}); {number}::`smallint,int`;
        {number}::int; {bool}::int; ({date} - {date?})"""
    + case("int4", "int4"),
    int8="""({int8} `+,-,*,/,%` {int?}); ({int?} `+,-,*,/,%` {int8}); ({int} `+,-,*,/,%` {int8?}); (- {int8});
        {number}::bigint; {number}::bigint"""
    + case("int8", "int"),
    numeric="""({numeric} `+,-,*,/,%` {exact?}); ({exact?} `+,-,*,/,%` {numeric}); ({exact} `+,-,*,/,%` {numeric?});
        ({numeric} `*,/` {exact?}); (- {numeric}); {number}::numeric; {number}::numeric(`10,20,38,50`, `0,1,2,6`);
        {number}::numeric(`4,6`, `-1,1,2`)"""
    + case("numeric", "exact"),
    float="""({float} `+,-,*,/` {number?}); ({number?} `+,-,*,/` {float}); ({number} `+,-,*,/` {float?}); (- {float});
        {number}::real; {number}::float8"""
    + case("float", "number"),
    text="({text} || {text?}); ({text?} || {text}); {text}::varchar(`1,2,5`); {text}::`text,varchar`"
    + case("text", "text"),
    date="({date} `+,-` {int4?}); ({date} `+,-` {int4?}); ({int4} + {date?}); {timestamp}::date" + case("date", "date"),
    time="({time} `+,-` {interval}); ({time} `+,-` {interval}); {timestamp}::time; {time}::time(`0,1,3`)"
    + case("time", "time"),
    timestamp="""({moment} `+,-` {interval}); ({moment} `+,-` {interval}); ({interval} + {moment}); {date}::timestamp;
        {timestamp}::timestamp(`0,0,1,3`)"""
    + case("timestamp", "moment"),
    span="({timestamp} - {moment?}); ({moment?} - {timestamp})",
    bytea="({bytea} || {bytea?})" + case("bytea", "bytea"),
)
LITERALS["interval"] = LITERALS["span"]

# The result of these is the same, to the last character, in any order of the rows.
AGGREGATES = grammar(
    int4="`min,max`({int4})",
    int8="count(*); count(`,DISTINCT` {any}); sum(`,DISTINCT` {int4}); `min,max`({int8})",
    numeric="""`sum,avg`({numeric}); `sum,avg`({numeric}); `sum,avg`(`,DISTINCT` {int8}); avg(`,DISTINCT` {int4});
        `min,max,sum,avg`(`,DISTINCT` a.`n2,n4,n0,n,xn2,xn4,xn0,xn`)""",
    float="`min,max`({mild})",
    **{kind: f"`min,max`({{{kind}}})" for kind in ("text", "date", "time", "timestamp", "span", "bytea")},
    # The result of these is not, so nothing is computed from them.
    chosen="`min,max`({number}); sum(DISTINCT {numeric})",
    inexact="`sum,avg`(`,,DISTINCT` {mild})",
)

WIDER = split(r"""
    `abs,sign,round,trunc,ceil,ceiling,floor,sqrt,ln,log,log10,exp`({number}); `abs,round,sign,trunc`({numeric});
    `round,trunc`({exact}, {small}); `round,trunc`({numeric}, {small}); `round,ceil,sign,abs`({float});
    `mod,div,gcd,lcm`({exact}, {exact?}); `power,pow`({number}, `{small},0.5,a.n4,a.d`); ({number} ^ {small});
    log({numeric}, {numeric?}); `scale,min_scale,trim_scale`({numeric}); factorial({small}); (`@,|/,+` {number});
    `sin,cos,tan,cot,asin,acos,atan,sinh,tanh,asinh,sind,cosd,degrees,radians,erf`({float}); atan2({float}, {float?});
    width_bucket({number}, 0, 10, {small}); ({int} `&,|,#` {int?}); ({int} `<<,>>` `{small},{int4}`); (~ {int});
    `to_hex,to_bin,to_oct`({int8}); to_hex({int4}::int); chr({int4}); {int4}::int::bit(8); {int4}::oid;
    `length,char_length,octet_length,upper,lower,initcap,reverse,ascii,md5`({text}); `upper,lower`(a.xt);
    `quote_ident,quote_literal,quote_nullable,casefold,normalize`({text}); ({text} IS NFC NORMALIZED);
    `btrim,ltrim,rtrim`({text}); `btrim,ltrim,rtrim`({text}, {text?}); trim(`BOTH,LEADING` {text?} FROM {text});
    `substr,substring,left,right,repeat`({text}, {small}); `substr,substring`({text}, {small}, {small});
    substring({text} FROM {small} FOR {small}); substring({text} FROM {regex}); `lpad,rpad`({text}, {small}, {text?});
    overlay({text} PLACING {text?} FROM {small} `,FOR {small}`); position({text?} IN {text});
    `strpos,starts_with,string_to_array`({text}, {text?}); `replace,translate`({text}, {text?}, {text?});
    split_part({text}, {text?}, {small}); ({text} `^@,~<~,~>=~` {text?}); ({text} `~,~*,!~,!~*` {regex});
    ({text} `,NOT` SIMILAR TO '`a%,(a|b)_*,%.%,[a-c]+`'); ({text} LIKE {text} ESCAPE '`#,a`');
    `regexp_like,regexp_count,regexp_instr,regexp_substr,regexp_match,regexp_split_to_array`({text}, {regex});
    regexp_replace({text}, {regex}, '`-,<\1>,\&,$1`'); regexp_replace({text}, {regex}, '-', '`g,i,n`');
    {text}::char(`1,3,25`); ({text}::char(3) `=,<,||,LIKE` {text?}); `length,octet_length`({text}::char(5));
    ({text}::char(4) = {text}::char(6)); {text}::`name,"char",bpchar`; {text}::char(5)::text; {bool}::text;
    `length,bit_length,bit_count,md5,sha256,reverse,crc32`({bytea}); encode({bytea}, {encoding});
    decode({text}, {encoding}); substr({bytea}, {small}, {small}); `get_byte,get_bit`({bytea}, {small});
    position({bytea?} IN {bytea}); btrim({bytea}, {bytea?}); ({bytea} LIKE {bytea?}); {bytea}::int; {int}::bytea;
    `date_part,pg_catalog.extract`(`{unit},{field}`, `{date},{timestamp},{span}`); date_trunc({unit}, {timestamp});
    `date_part,pg_catalog.extract`({clock}, `{timestamp},{time}`);
    date_trunc({unit}, `{timestamp},{span},{time}`); date_bin({interval}, {timestamp}, {timestamp?});
    age({timestamp}, {timestamp?}); isfinite(`{moment},{span}`); ({date} + {time?}); ({time} - {time?});
    ({span} `*,/` {number?}); ({interval} * {number}); ({span} `+,-` {span?}); (- {span}); ({moment} `+,-` {span});
    ({moment} + {interval} * {small}); `justify_days,justify_hours,justify_interval`({span}); {time}::interval;
    {span}::`time,interval(0),interval day`; make_date({int4}, {small}, {small}); make_time({small}, {small}, {float});
    make_timestamp(2024, {small}, 28, {small}, 0, {float}); make_interval({small}, {int4}); to_timestamp({float});
    timezone({zone}, {timestamp}); (({timestamp}, {timestamp?}) OVERLAPS ({timestamp}, {interval}));
    `num_nulls,num_nonnulls`({any}, {any}); ARRAY[{number}, {number?}]; (ARRAY[{int}, {int?}])[{small}];
    (ARRAY[{int4}::int, 1] `@>,&&,=,<,||` ARRAY[1, 2]); array_position(ARRAY[{int8}, {int8?}, NULL], {int8});
    cardinality(string_to_array({text}, {text?})); `hashint8({int8}),hashtext({text})`;
    `int4larger({int4}::int,int8smaller({int8},numeric_larger({numeric}`, 2)
""")
WIDER_AGGREGATES = split("""
    `stddev,stddev_pop,stddev_samp,variance,var_pop,var_samp`({exact}); `bool_and,bool_or,every`({bool});
    `bit_and,bit_or,bit_xor`({int}); string_agg({text}, {text?} ORDER BY a.id `,DESC`); `sum,avg`({span});
    string_agg(DISTINCT a.xt, '-' ORDER BY a.xt); string_agg({bytea}, {bytea?} ORDER BY a.id); `sum,avg`({time});
    array_agg({any} ORDER BY {ordered} {direction}, a.id); regr_count({float}, {float});
    `percentile_disc(0.5),percentile_cont(0.25),mode(),rank(2),cume_dist(2)` WITHIN GROUP (ORDER BY {int} `,DESC`)
""")
WIDER_INEXACT = split("`stddev,stddev_pop,variance,var_pop`({mild}); `covar_pop,covar_samp,regr_avgx`({mild}, {mild})")

JOIN = "a `INNER,LEFT,RIGHT,FULL` JOIN b ON {equal}"
CORE["equal"] = [f"({{{kind}@a}} = {{{kind}@b}})" for kind in split("number; number; int; text; moment; time; bytea")]
# Weight, how each column is compared (see `Query`), and template.
SHAPES = [
    (3, "", "SELECT a.id FROM a WHERE {bool}"),
    (1, "", "SELECT a.id FROM a ORDER BY {any} {direction}, a.id LIMIT `1,7,30` `,OFFSET {count}`"),
    (0.5, "", "SELECT a.id FROM a WHERE {bool} ORDER BY {key} {direction}, {any} {direction}, a.id DESC LIMIT 20"),
    (1, "=v", "SELECT min(a.id), {any}, count(*) FROM a GROUP BY 2"),
    (1.5, "", "SELECT {any@g}, count(*) FROM a `,,WHERE {bool},WHERE a.id < 0`"),
    (1.5, "", "SELECT min(a.id), {any@g} FROM a GROUP BY {key}"),
    (0.7, "", "SELECT min(a.id), count(*) FROM a GROUP BY {key} HAVING {bool@g}"),
    (0.4, "", "SELECT a.part FROM a GROUP BY a.part ORDER BY {any@g} {direction}, a.part LIMIT 5"),
    (0.5, "=v", "SELECT min(a.id), {chosen@g} FROM a `,GROUP BY {key}`"),
    (0.4, "=~", "SELECT min(a.id), {inexact@g} FROM a `,GROUP BY {key}`"),
    (1.5, "", f"SELECT a.id, b.id FROM {JOIN} `,,AND {{bool}},WHERE {{bool}}`"),
    (0.5, "", "SELECT a.id, b.id FROM a `INNER,LEFT,RIGHT` JOIN b ON {bool}"),
    (0.5, "", f"SELECT a.part, {{any@g}} FROM {JOIN} GROUP BY a.part"),
    (0.3, "", "SELECT a.id FROM a WHERE EXISTS (SELECT FROM b WHERE {equal} AND {bool@b})"),
    # Here a is a local table, so its columns arrive as parameters.
    (1, "", "SELECT a.id, ARRAY(SELECT b.id FROM b WHERE {equal} `,OR {bool}` ORDER BY 1) FROM public.few a"),
]
HOLE = re.compile(r"\{([a-z]\w*)(\?|@\w)?\}")


@dataclass(frozen=True)
class Node:
    """A template with its holes filled."""

    kind: str
    template: str
    children: tuple["Node", ...] = ()
    aggregate: bool = False

    def __str__(self) -> str:
        children = iter(self.children)
        return HOLE.sub(lambda _: str(next(children)), self.template)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def tables(self) -> list[str]:
        return sorted(set(re.findall(r"(?<![\w'])([abpqr])\.\w+\b(?!')", str(self))))

    def over_aggregates(self) -> bool:
        return any(node.aggregate for node in self.walk())

    def simplified(self) -> Iterator["Node"]:
        """This, with one expression in it replaced by a part of that expression, or by a plain column."""
        for n, (child, (hole, _)) in enumerate(zip(self.children, HOLE.findall(self.template), strict=True)):
            others = [part for part in child.walk() if part is not child and part.kind in UNIONS.get(hole, [hole])]
            others = [part for part in others if part.tables() and part.over_aggregates() == child.over_aggregates()]
            if child.children and not child.over_aggregates():
                others += [Node(child.kind, f"{t}.{name}") for t in child.tables() for name in columns(child.kind)[:1]]
            for other in (*others, *child.simplified()):
                yield replace(self, children=(*self.children[:n], other, *self.children[n + 1 :]))


def columns(kind: str) -> list[str]:
    return [name for name, column in COLUMNS.items() if column[0] == kind]


@dataclass(frozen=True)
class Query:
    root: Node
    # Whether it must be answered, rather than only never be answered wrongly.
    core: bool = True
    # For each column: = by text, which is the default, v by value, or ~ with a tolerance.
    compare: str = ""
    # For a query that shows an expression, the WHERE clause that picks its rows.
    rows: str | None = None
    # Whether it has no expression that can fail, in whatever order it is evaluated.
    infallible: bool = False

    def __str__(self) -> str:
        return str(self.root) if self.rows is None else self._showing()

    def _showing(self) -> str:
        tables = self.root.tables() or ["a"]
        ids, places = ", ".join(f"{t}.id" for t in tables), ", ".join(map(str, range(1, len(tables) + 2)))
        source = "a JOIN b ON a.part = b.part" if len(tables) > 1 else tables[0]
        return f"SELECT {ids}, {self.root} FROM {source}{self.rows} GROUP BY {places}"

    def smaller(self) -> list["Query"]:
        """Queries that are simpler than this one, the simplest first."""
        parts = [n for n in self.root.walk() if n is not self.root and n.tables() and not n.over_aggregates()]
        shown = [replace(self, root=part, compare="", rows=self.rows or "") for part in parts]
        simplified = [replace(self, root=root) for root in self.root.simplified()]
        return [query for some in (shown, simplified) for query in sorted(some, key=lambda q: len(str(q)))]


def shrink(query: Query, fails: Callable[[Query], bool]) -> Query:
    """A query that fails too, and of which no simpler form does."""
    while smaller := next(filter(fails, query.smaller()), None):
        query = smaller
    return query


class Generator:
    def __init__(self, seed: str) -> None:
        self.chance = random.Random(seed)
        # How often a column is one with extremes.
        self.wildness = 0.0

    def pick(self, templates: list[str]) -> str:
        return self.chance.choice(variants(self.chance.choice(templates)))

    def fill(self, kind: str, template: str, depth: int, scope: str) -> Node:
        children = []
        for hole, mark in HOLE.findall(template):
            if mark == "?" and self.chance.random() < 0.5:
                literal = self.chance.choice(UNIONS.get(hole, [hole]))
                children.append(Node(literal, self.pick(LITERALS[literal])))
            else:
                within = mark[1:] or scope
                deepest = min(depth, 1) if mark[1:] else depth
                children.append(self.expression(hole, self.chance.choice([deepest, deepest, 0]), within))
        return Node(kind, template, tuple(children))

    def expression(self, kind: str, depth: int, scope: str) -> Node:
        """The scope is the tables whose columns may be used, or g for aggregates."""
        kind = self.chance.choice(UNIONS.get(kind, [kind]))
        if scope == "g" and kind in AGGREGATES and (depth <= 0 or kind not in CORE):
            return self.aggregate(kind, self.pick(AGGREGATES[kind]))
        if kind not in CORE:
            return Node(kind, self.pick(LITERALS[kind]))
        if depth <= 0 and scope == "g" and kind == "bool":
            return self.fill(kind, "({exact} < {exact?})", 0, scope)
        if depth <= 0 and columns(kind):
            extreme = "x" if self.chance.random() < self.wildness else ""
            return Node(kind, f"{self.chance.choice(scope)}.{extreme}{self.chance.choice(columns(kind))}")
        template = self.pick(CORE[kind])
        if template == "{test}":
            template = self.pick(CORE["test"])
        return self.fill(kind, template, depth if kind == "equal" else depth - 1, scope)

    def aggregate(self, kind: str, template: str) -> Node:
        node = replace(self.fill(kind, template, self.chance.choice([0, 1]), "a"), aggregate=True)
        if self.chance.random() < 0.2:
            return Node(kind, f"{{{kind}}} FILTER (WHERE {{bool}})", (node, self.expression("bool", 1, "a")))
        return node

    def showing(self, expression: Node, core: bool, narrow: float) -> Query:
        """One bad row fails a whole query, so some look at only a few rows."""
        rows = self.pick([f" WHERE `a.part = {self.chance.randrange(PARTS)},a.id = {self.chance.randrange(ROWS)}`"])
        return Query(expression, core, rows=rows if self.chance.random() < narrow else "")

    def core(self) -> Query:
        self.wildness, depth = self.chance.choice([0, 0, 0.2, 0.7]), self.chance.choice([1, 1, 2, 2, 3])
        if self.chance.random() < 0.4:
            return self.showing(self.expression("any", depth, "a"), True, self.wildness / 2)
        _, compare, shape = self.chance.choices(SHAPES, [weight for weight, _, _ in SHAPES])[0]
        template, scope = self.pick([shape]), "ab" if re.search(r"(JOIN|FROM) b\b", shape) else "a"
        return Query(self.fill("query", template, min(depth, 2), scope), compare=compare)

    def wider(self) -> Iterator[Query]:
        """Goes through all of the templates before it repeats one."""
        groups = (WIDER, WIDER_AGGREGATES, WIDER_INEXACT)
        templates = [(group, variant) for group in groups for rule in group for variant in variants(rule)]
        while True:
            for group, template in self.chance.sample(templates, len(templates)):
                self.wildness = self.chance.choice([0, 0.5, 1])
                if group is WIDER:
                    node = self.fill("wider", template, self.chance.choice([0, 0, 0, 1]), "a")
                    yield self.showing(node, False, 0.3)
                else:
                    shape = self.pick(["SELECT min(a.id), {wider} FROM a `,GROUP BY a.part,GROUP BY a.i2`"])
                    root = Node("query", shape, (self.aggregate("wider", template),))
                    yield Query(root, False, "=~" if group is WIDER_INEXACT else "")


def each(text: str, **options: Any) -> list[Query]:
    return [Query(Node("trap", variant), **options) for rule in split(text) for variant in variants(rule)]


def everyday() -> list[Query]:
    """Functions and operators beyond the core grammar that must be answered all the same."""
    expressions = r"""
        a.`t,xt` `,NOT` SIMILAR TO '`a%,(a|b)_*,%.%,[a-c]+,b`'; a.`t,xt` `~*,!~*` '`^a,B$,a.c,é,\d+`';
        a.xt `ILIKE ANY,NOT ILIKE ALL` (ARRAY['a%', '%É%', `'_',NULL`]);
        substring(a.xt FROM '`a.,(b+),^(.)b,\d+,(x)?a`'); width_bucket(a.`n2,d,i4`, 0, 10, `1,4`);
        sqrt(abs(a.`n2,n,d,i4`))
    """
    aggregates = """
        SELECT min(id), string_agg(`t,xt`, '-' ORDER BY id `,DESC`) FROM a `,GROUP BY part`;
        SELECT string_agg(DISTINCT xt, '-' ORDER BY xt) FROM a;
        SELECT min(id), array_agg(`i4,n2,xt,ts` ORDER BY id) FROM a GROUP BY part;
        SELECT min(id), `stddev,stddev_pop,variance`(`i4,n2`) FROM a `,GROUP BY part`;
        SELECT min(id), `percentile_cont(0.9),percentile_disc(0.5),mode()` WITHIN GROUP (ORDER BY `i4,n2,d`)
            FROM a GROUP BY part;
        SELECT `percentile_disc(0.25),mode()` WITHIN GROUP (ORDER BY `t,dt DESC`) FROM a
    """
    inexact = "SELECT min(id), stddev(`r,d`) FROM a `,GROUP BY part`"
    return [*each(expressions, rows=""), *each(aggregates), *each(inexact, compare="=~")]


def traps() -> list[Query]:
    """Places where SQL engines are known to part from PostgreSQL."""
    expressions = r"""
        a.`xi2,xi4,xi8` + 1::smallint; - a.`xi2,xi4,xi8`; a.xi4 `/,%` -1; a.xi8 % -1; a.`i4,n2,d` / 0; a.i4 `/,%` -2;
        a.xi2 * 2; a.xi8 + 0.5; a.`n2,n,xn0,xn` / 3; 1 / a.n4; a.i4 / 3.0; a.xn0 * a.xn0; a.xn * a.n; a.xn0 + a.xn;
        a.n2 % 0.3; a.`n2,d`::int; a.xd::numeric; a.xr::`numeric,float8`; a.xd::`real,bigint`; a.xn::`real,float8`;
        a.xn4::numeric(`7,8`, 2); a.r `=,*` 0.1; a.r `+,*` a.i4; a.xi8 = 9007199254740992::float8; a.xd * 10;
        a.xi4 = 16777216::real; a.xd `=,<` 0; a.xd `=,<` 'NaN'; - a.xd; a.xd * 1e-300::float8; a.r IN (0.1, 0.5);
        a.i4 NOT IN (1, NULL); a.i4 `= ANY,<> ALL` ('{}'::int[]); a.i2 IN (1, 100000); a.xn2 < 'NaN'::numeric;
        CASE WHEN a.f THEN a.n2 ELSE `a.n4,1,a.r` END; CASE WHEN a.xi4 <> 0 THEN 100 / a.xi4 END;
        a.xt LIKE '`_,a_b,a%,%\%,\\,\a`'; a.xt ILIKE '`é,k,straße`'; a.xt `=,<` 'a'; a.xt > '😀'; a.xv::varchar(1);
        a.xv || a.xt; a.xdt `+,-` 1; a.xdt - a.dt; a.xts - a.ts; a.xdt < a.xts; a.xts::`timestamp(0),date,time`;
        a.`dt,xts` + interval '1 month'; a.xts - interval '1 year 1 day'; a.xtm + interval '36 hours'; a.xtm::time(0);
        a.xdt < 'infinity'; a.xts > '-infinity'; a.xtm < '24:00'; a.xdt > '0044-03-15 BC'; a.xbin > '\x7f'; a.xi4::bool
    """
    queries = """
        SELECT `sum,avg`(`xi4,xi8,xn0,xn,n2`) FROM a; SELECT count(*), sum(i4), avg(n2), min(t) FROM a WHERE id < 0;
        SELECT count(DISTINCT xd), count(DISTINCT xr), count(DISTINCT xt) FROM a; SELECT min(xt), max(xt) FROM a;
        SELECT min(xd), max(xd), min(xr), max(xr) FROM a; SELECT sum(100 / xi4) FILTER (WHERE xi4 <> 0) FROM a;
        SELECT sum(xd), avg(xd) FROM a WHERE xd `>=,=` 'Infinity'; SELECT sum(i4) / count(*), avg(i4) * 3 FROM a;
        SELECT count(DISTINCT CASE WHEN f THEN 1.0 ELSE 1.00 END) FROM a; SELECT min(id), count(*) FROM a GROUP BY xd;
        SELECT id FROM a ORDER BY `xd,xr DESC,xt,xbin DESC`, id LIMIT 39; SELECT id FROM a ORDER BY id LIMIT 0;
        SELECT a.id, b.id FROM a FULL JOIN b ON `a.xd = b.xd,a.xr = b.xd,a.xi8 = b.xn0,a.xdt = b.xts,a.xv = b.xt`;
        SELECT a.id, b.id FROM a LEFT JOIN b ON a.i4 IS NOT DISTINCT FROM b.i8;
        SELECT count(*) FROM a JOIN b ON a.i2 = b.i2 JOIN a c ON c.n2 = b.n4
    """
    wider = "round(a.`d,n2`); `upper,lower`(a.xt); a.xt ~ 'a.b'; a.xv::char(3); a.i4 ^ 2; substr(a.xt, -1, 3)"
    # Text that comes from no column sorts by the collation of the local database, which the remote cannot know.
    collated = "SELECT id FROM a ORDER BY CASE WHEN f THEN 'a' ELSE 'B' END, id LIMIT 5"
    core = [*each(expressions, rows=""), *each(queries)]
    return [*core, *each(wider, core=False, rows=""), *each(collated, core=False)]
