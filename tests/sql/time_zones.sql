-- Timestamps with a time zone, AT TIME ZONE, and the session's zone.

SELECT timestamptz '2024-07-01 12:00';
SELECT timestamptz '2024-07-01 12:00Z';
SELECT timestamptz '2024-07-01 12:00+02';
SELECT timestamptz '2024-07-01 12:00-0330';
SELECT timestamptz '2024-07-01 12:00+05:45';
SELECT timestamptz '2024-07-01 12:00 UTC';
SELECT timestamptz '2024-07-01 12:00 EST';
SELECT timestamptz '2024-07-01 12:00 PDT';
SELECT timestamptz '2024-07-01 12:00 CET';
SELECT timestamptz '2024-07-01 12:00 America/Chicago';
SELECT timestamptz '2024-07-01 12:00 europe/berlin';
SELECT timestamptz '2024-07-01 12:00:00.5 +1';
SELECT timestamp '2024-01-01 12:00' AT TIME ZONE 'UTC';
SELECT timestamp '2024-01-01 12:00' AT TIME ZONE 'America/Chicago';
SELECT timestamp '2024-01-01 12:00' AT TIME ZONE 'Asia/Kathmandu';
SELECT timestamp '2024-01-01 12:00' AT TIME ZONE 'Australia/Sydney';
SELECT timestamp '2024-01-01 12:00' AT TIME ZONE 'EST';
SELECT timestamp '2024-07-01 12:00' AT TIME ZONE 'UTC';
SELECT timestamp '2024-07-01 12:00' AT TIME ZONE 'America/Chicago';
SELECT timestamp '2024-07-01 12:00' AT TIME ZONE 'Asia/Kathmandu';
SELECT timestamp '2024-07-01 12:00' AT TIME ZONE 'Australia/Sydney';
SELECT timestamp '2024-07-01 12:00' AT TIME ZONE 'EST';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE 'America/Chicago';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE 'asia/tokyo';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE 'Etc/GMT+5';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE 'PST';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE interval '-05:30';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE NULL;
SELECT timestamp '2024-01-01 02:00' AT TIME ZONE 'UTC' AT TIME ZONE 'America/Chicago';
SELECT (timestamp '2024-01-01 02:00' AT TIME ZONE 'UTC' AT TIME ZONE 'America/Chicago')::date;
SELECT (timestamp '2024-01-01 02:00' AT TIME ZONE 'UTC' AT TIME ZONE 'America/Chicago')::text;
SELECT (timestamp '2024-01-01 02:00' AT TIME ZONE 'UTC' AT TIME ZONE 'America/Chicago') >= '2024-01-01';
SELECT timezone('Europe/Berlin', timestamp '2024-07-01');
SELECT timezone('Europe/Berlin', timestamptz '2024-07-01');
SELECT timezone('Europe/Berlin', date '2024-07-01');
SELECT date_trunc('day', timestamptz '2024-07-01 02:00+00', 'America/Chicago');
SELECT make_timestamptz(2024, 7, 1, 12, 0, 0), make_timestamptz(2024, 7, 1, 12, 0, 0, 'Europe/Berlin');
SELECT id, began AT TIME ZONE 'UTC' AT TIME ZONE 'America/Chicago' AS local, timezone('America/Chicago', began)
    FROM visit;
SELECT (began AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo')::date, count(*) FROM visit GROUP BY 1
    ORDER BY 1 DESC LIMIT 5;
SELECT id, began AT TIME ZONE CASE kind WHEN 'day' THEN 'Europe/Oslo' WHEN 'ER' THEN 'America/Lima' END FROM visit;

-- In a zone's name, an offset counts westwards.
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE '+02';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE 'UTC+3';
SELECT timestamptz '2024-07-01 12:00+00' AT TIME ZONE '-05:30';

-- Hours that the clocks skip or repeat, and years far from today's rules.
SELECT timestamp '2024-03-10 02:30' AT TIME ZONE 'America/Chicago';
SELECT timestamp '2024-11-03 01:30' AT TIME ZONE 'America/Chicago';
SELECT timestamp '2024-11-03 00:59:59' AT TIME ZONE 'America/Chicago';
SELECT timestamp '1850-01-01' AT TIME ZONE 'America/Chicago';
SELECT timestamp '2200-07-01' AT TIME ZONE 'America/Chicago';
SELECT timestamp '2024-03-31 02:30' AT TIME ZONE 'Europe/Berlin';
SELECT timestamp '2024-10-27 02:30' AT TIME ZONE 'Europe/Berlin';
SELECT timestamp '2024-10-06 02:15' AT TIME ZONE 'Australia/Lord_Howe';
SELECT timestamp '2011-12-30 12:00' AT TIME ZONE 'Pacific/Apia';
SELECT timestamptz '2024-11-03 06:30+00' AT TIME ZONE 'America/Chicago';
SELECT timestamptz '2024-11-03 07:30+00' AT TIME ZONE 'America/Chicago';

-- time zone: America/Chicago
SELECT timestamptz '2024-01-01';
SELECT timestamptz '2024-07-01 12:00';
SELECT timestamptz '2024-07-01 12:00Z';
SELECT timestamptz '2024-03-10 02:30';
SELECT timestamptz '2024-11-03 01:30';
SELECT timestamptz '1850-01-01 00:00Z';
SELECT timestamptz '2200-07-01';
SELECT timestamptz 'epoch';
SELECT timestamptz '2024-03-09 12:00' + interval '1 day';
SELECT timestamptz '2024-03-09 12:00' + interval '24 hours';
SELECT timestamptz '2024-03-09 12:00' + interval '1 month';
SELECT timestamptz '2024-03-09 12:00' + interval '1 day -1 hour';
SELECT timestamptz '2024-11-04 01:30' - interval '1 day';
SELECT timestamptz '2024-11-04 01:30' - interval '24 hours';
SELECT timestamptz '2024-03-11' - timestamptz '2024-03-10', age(timestamptz '2024-03-11', timestamptz '2024-03-10');
SELECT timestamptz '2024-07-01 02:00Z'::date;
SELECT timestamptz '2024-07-01 02:00Z'::timestamp;
SELECT timestamptz '2024-07-01 02:00Z'::time;
SELECT timestamptz '2024-07-01 02:00Z'::text;
SELECT date '2024-07-01'::timestamptz;
SELECT timestamp '2024-07-01'::timestamptz;
SELECT timestamptz '2024-07-01 05:00Z' = date '2024-07-01';
SELECT timestamptz '2024-07-01 05:00Z' = timestamp '2024-07-01';
SELECT timestamptz '2024-07-01 05:00Z' IN ('2024-07-01', '2024-07-02');
SELECT extract(hour FROM timestamptz '2024-07-01 02:00Z');
SELECT extract(day FROM timestamptz '2024-07-01 02:00Z');
SELECT extract(dow FROM timestamptz '2024-07-01 02:00Z');
SELECT extract(epoch FROM timestamptz '2024-07-01 02:00Z');
SELECT extract(timezone FROM timestamptz '2024-07-01 02:00Z');
SELECT extract(timezone_hour FROM timestamptz '2024-07-01 02:00Z');
SELECT extract(timezone_minute FROM timestamptz '2024-07-01 02:00Z');
SELECT extract(epoch FROM timestamp '2024-07-01');
SELECT date_trunc('hour', timestamptz '2024-11-03 07:30Z');
SELECT date_trunc('day', timestamptz '2024-11-03 07:30Z');
SELECT date_trunc('month', timestamptz '2024-11-03 07:30Z');
SELECT date_trunc('year', timestamptz '2024-11-03 07:30Z');
SELECT date_trunc('month', date '2024-07-15');
SELECT to_char(timestamptz '2024-01-01 02:00Z', 'YYYY-MM-DD HH24:MI TZ tz OF TZH:TZM');
SELECT to_char(timestamptz '2024-07-01 02:00Z', 'YYYY-MM-DD HH24:MI TZ tz OF TZH:TZM');
SELECT to_timestamp(0), to_timestamp('2024-07-01 12', 'YYYY-MM-DD HH24') AS parsed;
SELECT make_timestamptz(2024, 3, 10, 2, 30, 0);
SELECT timestamp '2024-07-01 12:00' AT TIME ZONE 'UTC';
SELECT generate_series(timestamptz '2024-03-09', '2024-03-11', '1 day');
SELECT generate_series(timestamptz '2024-03-09', '2024-03-11', '12 hours');
SELECT to_json(timestamptz '2024-07-01 12:00Z'), ARRAY[timestamptz '2024-07-01 12:00Z'], concat(to_timestamp(0));
SELECT current_date = (now() AT TIME ZONE 'America/Chicago')::date, localtimestamp = now() AT TIME ZONE
    'America/Chicago';
SELECT current_setting('TimeZone');
SELECT id, began::timestamptz, (began AT TIME ZONE 'UTC')::date, extract(hour FROM began AT TIME ZONE 'UTC') FROM visit;
SELECT date_trunc('month', began AT TIME ZONE 'UTC'), count(*) FROM visit GROUP BY 1 ORDER BY 1;
SELECT id FROM visit WHERE began > timestamptz '2023-09-01 00:00Z' AND began::timestamptz <> began AT TIME ZONE 'UTC';

-- time zone: Asia/Kathmandu
SELECT timestamptz '2024-01-01';
SELECT timestamptz '1980-01-01';
SELECT date_trunc('hour', timestamptz '2024-01-01 00:00Z');

-- expect: answer or refusal
SELECT timestamptz '2024-07-01 12:00Z' AT TIME ZONE 'EST5EDT';
SELECT timestamptz '2024-07-01 12:00Z' AT TIME ZONE 'CET';
SELECT timestamptz '2024-07-01 12:00Z' AT TIME ZONE 'MSK';
SELECT timestamptz '2024-07-01 12:00Z' AT TIME ZONE 'IST';
SELECT timestamptz '2024-07-01 12:00Z' AT TIME ZONE 'AAA3BBB';
SELECT timestamptz '2024-07-01 12:00Z' AT TIME ZONE 'Z';
SELECT timestamptz '2024-07-01 12:00Z' AT LOCAL;
SELECT time '12:00' AT TIME ZONE 'UTC';
SELECT date_add(timestamptz '2024-03-09 18:00Z', '1 day', 'America/Chicago');
SELECT timestamptz '0001-01-01 00:00+10';

-- expect: error
SELECT timestamp '2024-01-01' AT TIME ZONE 'Mars/Olympus';
SELECT timestamp '2024-01-01' AT TIME ZONE '';
SELECT timestamp '2024-01-01' AT TIME ZONE interval '1 month';
SELECT timestamp '2024-01-01' AT TIME ZONE 1;
SELECT timestamptz '2024-01-01 12:00+16';
SELECT timestamptz '2024-01-01 12:00 Nowhere';
SELECT 1 AT TIME ZONE 'UTC';
SELECT extract(timezone FROM timestamp '2024-01-01');
