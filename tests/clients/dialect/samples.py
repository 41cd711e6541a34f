"""Values of each type for the sweep, as input text. The first three are tame."""

from generated_sql import split

SAMPLES = {
    "bool": ["t", "f"],
    "int2": split("2; 1; 7; 0; -1; -3; 32767; -32768"),
    "int4": split("2; 1; 7; 0; -1; -3; 12; 33; 2024; 2147483647; -2147483648"),
    "int8": split("2; 1; 7; 0; -1; -3; 65; 9007199254740993; 9223372036854775807; -9223372036854775808"),
    "numeric": split(
        "0.5; 2; 7.250; 0; 0.00; 1; -1; -2.5; 3.5; 0.000001234; 1234567.891; 1e20; -99999999999999999999.5"
    ),
    "float4": split("0.5; 2; 7.25; 0; -0; 1; -2.5; 0.1; 16777216; 3.4e38; 1e-40; NaN; Infinity; -Infinity"),
    "float8": split("0.5; 2; 7.25; 0; -0; 1; -1; -2.5; 3.5; 0.1; 90; 1e15; 1.7e308; 5e-324; NaN; Infinity; -Infinity"),
    "text": ["abc", "b", "a b,c", "", " Ab  ", "ÉßΣ ǆx", "日本😀", "%_\\", 'it\'s "q"', "a\nb", "(b)|.", "12", "-1.5"],
    "bytea": ["abc", "b", "\\x01", "", "\\x00ff80", "\\x5c27", "\\xc3a9", "\\x0102030405060708"],
    "date": split("2024-02-29; 2023-01-31; 2021-01-03; 2000-01-01; 1969-12-31; 1582-10-10; 1900-03-01"),
    "time": split("09:30:15.25; 12:00; 23:00; 00:00; 23:59:59.999999; 00:00:00.000001"),
    "timestamp": split("""2024-02-29 13:45:10.123456; 2023-01-31; 2021-01-03 23:59:59.5; 1969-12-31 23:59:59.999999;
        2024-03-10 02:30; 2024-11-03 01:30; 2000-01-01; 1850-06-01 12:00"""),
    "timestamptz": split("""2024-02-29 13:45:10.123456+00; 2023-01-31 00:00-06; 2021-01-03 23:59:59.5+05:30;
        1969-12-31 23:59:59.999999+00; 2024-03-10 08:00+00; 2024-11-03 06:30+00; 2100-07-01 00:00+00"""),
    "interval": split("""1 day; 36 hours; 1 year 2 mons 3 days 04:05:06.789; 0; 1 mon; 30 days; 24 hours; -1 mon 1 day;
        -00:00:00.000001; 1 day -25 hours; -25 years -13 days"""),
    "json": [
        *['{"a": 1, "b": [true, null]}', '[1, "b", {"a": null}]', '"b"', "2", "true", "null", "{}", "[]", "1.50e1"],
        *['{"b":1,"abc":{"b":2.0},"b":"\\u00e9\\n"}', " [ [1,2] ,\t[ ] ] ", "-12345678901234567890123"],
    ],
    "uuid": split("""018f3a2b-7c4d-7e5f-8a6b-0c1d2e3f4a5b; 00000000-0000-0000-0000-000000000000;
        FFFFFFFF-FFFF-4FFF-BFFF-FFFFFFFFFFFF"""),
    "text[]": ["{a,b}", "{b,0}", "{b}", "{}", "{abc,NULL,abc,b}", '{"","a b","NULL","\\"",é}'],
    "int4[]": ["{1,2,7}", "{2}", "{7,2,2,1}", "{}", "{NULL}", "{2,NULL,-2147483648}"],
    "float8[]": ["{0.5,0.25}", "{0,1}", "{0.1,NULL}", "{}", "{2}"],
}
SAMPLES["jsonb"] = SAMPLES["json"]

# At lakeview's limits, or past them.
BEYOND = {
    "numeric": split("NaN; Infinity; -Infinity; 1e60; 1e-60"),
    "date": split("infinity; -infinity; 0044-03-15 BC; 0001-01-01; 9999-12-31; 12000-01-01"),
    "time": ["24:00"],
    "timestamp": split("infinity; -infinity; 0044-03-15 12:00 BC; 0001-01-01; 9999-12-31 23:59:59.999999"),
    "timestamptz": split("infinity; 0001-01-01 00:00+14; 9999-12-31 23:59:59-12"),
    "interval": split("3000000 hours; 100000 years; 2147483647 days"),
    "text[]": ["{{a,b},{c,d}}", "[0:1]={a,b}"],
    "int4[]": ["{{1,2},{3,4}}", "[2:3]={1,2}"],
}

# By a pattern for the function's name, text that means something to it.
WORDS = {
    "date_part|date_trunc|extract": split("""hour; year; month; day; week; quarter; second; milliseconds; epoch; dow;
        century; UTC; isoyear; doy; timezone; julian; Asia/Kathmandu"""),
    "timezone": split("America/Chicago; UTC; Asia/Kathmandu; EST; +02; utc+3; europe/berlin"),
    "make_timestamptz": split("America/Chicago; UTC; +02; EST"),
    "to_char": split("""YYYY-MM-DD; 999D99; HH24:MI:SS.US; FM0,000.0; FMDay, Mon DDth; IYYY IW; S9999; TZ OF;
        9.9EEEE; RN"""),
    "to_date|to_timestamp": split("2024-02-29; YYYY-MM-DD; 10 Mar 24; DD Mon YY; YYYY; 2023"),
    "to_number": split("12.5; 99.9; -1,234; S9,999"),
    "encode|decode": split("hex; base64; escape; 6162; YWI="),
    "convert.*|length": split("UTF8; LATIN1"),
    "normalize|is_normalized": split("NFC; NFD; NFKC"),
    "regexp_.*|substring": split(r"abcabc; i; g; (a)(x)?; b*; ^.; \w+; [\1]; %#b#%; #"),
    "format": split("%s; %I and %%; %L; %1$s %1$5s; %-4s|"),
}


def literal(value: str | None, kind: str) -> str:
    quoted = "NULL" if value is None else "'" + value.replace("'", "''") + "'"
    return f"{quoted}::{kind}"
