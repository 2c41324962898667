"""Expressions over columns.sql: each form with several arguments, and then forms nested in each other."""

import random
import re

ARGUMENTS = {
    "int": ["i", "j", "neg", "n", "ti", "si", "3", "-2"],
    "small": ["j", "z", "neg", "2", "0", "-1", "-3", "5", "20"],
    "count": ["j", "1", "2", "3"],
    "dec": ["p", "q", "wide", "whole", "0.15", "100.0", "2.50"],
    "float": ["d", "dn", "big", "f", "1.5e0"],
    "text": ["s", "u", "csv", "pad", "num", "ns", "e"],
    "part": ["'l'", "'o'", "','", "e", "ns", "'é'", "'a.'", "' '"],
    "ts": ["ts", "ts2", "ts0", "ts6"],
    "date": ["dt", "dt2"],
    "bool": ["bo", "nb", "i > n", "s IS NULL"],
    "array": ["arr", "arr2"],
    "compare": ["=", "<>", "<", "<=", ">", ">="],
    "unit": ["SECOND", "MINUTE", "HOUR", "DAY", "WEEK", "MONTH", "QUARTER", "YEAR"],
    "regex": [r"'(\w+) (\w+)'", r"'\d+'", "'l(?=o)'", "'[a-d]'", r"'\s'", "'(?i)h.'", "'^.'", "'.$'", "'x*'", r"'\W'"],
    "path": ["'$.a'", "'$.a.b'", "'$.l'", "'$.l[1]'", "'$.s'", "'$.n'", "'$.t'", "'$.d'", "'$[1].a'", "'$'"]
    + ["'lax $.no'", "'strict $.no'", "'lax $.l'", "'$[2]'", "'$.l[*]'", "'lax $.a.b'", "'$.[''s'']'"],
}
ARGUMENTS["num"] = ARGUMENTS["int"] + ARGUMENTS["dec"] + ARGUMENTS["float"] + ["b"]
ARGUMENTS["divisor"] = ["j", "si", "p", "q", "wide", "d", "f", "3", "7.0", "0.3"]
ARGUMENTS["time"] = ARGUMENTS["ts"] + ARGUMENTS["date"]

# By the kind of their result: a form, and how many of it to make. A name in braces is a kind of argument.
FORMS = {
    "num": """
        40 {num} + {num} | 30 {num} - {num} | 50 {num} * {num} | 60 {num} / {divisor} | 8 -({num}) | 10 ABS({num})
        10 SIGN({num}) | 14 FLOOR({num}) | 14 CEIL({num}) | 12 ROUND({num}) | 30 ROUND({num}, {small})
        8 TRUNCATE({num}) | 20 TRUNCATE({num}, {small}) | 12 COALESCE({num}, {num}) | 6 NULLIF({num}, {num})
        14 CASE WHEN {bool} THEN {num} ELSE {num} END | 8 IF({bool}, {num}, {num}) | 6 IFNULL({num}, {num})
        10 GREATEST({num}, {num}) | 10 LEAST({num}, {num}, {num}) | 8 MOD({int}, {count}) | 5 {dec} % {count}
        4 {int} % q | 2 MOD(b, {count}) | 2 d % {count}
    """,
    "int": """
        6 CAST({int} AS BIGINT) | 3 CAST(p * {count} AS INT) | 6 CHAR_LENGTH({text}) | 8 POSITION({part} IN {text})
        6 LOCATE({part}, {text}) | 8 LOCATE({part}, {text}, {small}) | 6 INSTR({text}, {part}) | 6 ASCII({text})
        8 REGEXP_COUNT({text}, {regex}) | 8 REGEXP_INSTR({text}, {regex}) | 30 TIMESTAMPDIFF({unit}, {time}, {time})
        3 YEAR({time}) | 3 QUARTER({time}) | 3 MONTH({time}) | 6 WEEK({time}) | 3 DAYOFYEAR({time})
        3 DAYOFMONTH({time}) | 4 DAYOFWEEK({time}) | 3 HOUR({ts}) | 3 MINUTE({ts}) | 3 SECOND({ts})
        16 EXTRACT({unit} FROM {time}) | 2 CARDINALITY({array}) | 4 {array}[{count}] | 2 ARRAY_MAX({array})
        2 ARRAY_MIN({array}) | 5 ARRAY_POSITION({array}, {small}) | 3 HASH_CODE({text})
    """,
    "dec": "12 CAST({num} AS DECIMAL(30, 2)) | 6 CAST({num} AS DECIMAL(25, 0)) | 6 CAST({num} AS DECIMAL(38, 10))",
    "float": """
        10 CAST({num} AS DOUBLE) | 8 CAST({num} AS FLOAT) | 8 POWER({num}, {small}) | 5 SQRT({num}) | 5 LN({num})
        4 LOG10({num}) | 4 LOG2({num}) | 3 LOG({num}) | 4 LOG({count}, {num}) | 4 EXP({small}) | 3 SIN({num})
        3 COS({num}) | 3 TAN({num}) | 2 COT({num}) | 2 ASIN({num}) | 2 ACOS({num}) | 2 ATAN({num}) | 2 SINH({small})
        2 COSH({small}) | 2 TANH({num}) | 3 ATAN2({num}, {num}) | 3 DEGREES({num}) | 3 RADIANS({num})
    """,
    "text": """
        18 CAST({num} AS STRING) | 6 CAST({time} AS STRING) | 4 CAST({text} AS VARCHAR(3)) | 4 CAST({text} AS CHAR(4))
        6 {text} || {text} | 6 CONCAT({text}, {part}, {text}) | 6 CONCAT_WS({part}, {text}, {text}) | 6 UPPER({text})
        6 LOWER({text}) | 6 INITCAP({text}) | 4 TRIM({text}) | 4 LTRIM({text}) | 4 RTRIM({text}) | 4 BTRIM({text})
        5 TRIM(BOTH {part} FROM {text}) | 4 TRIM(LEADING {part} FROM {text}) | 4 TRIM(TRAILING {part} FROM {text})
        3 LTRIM({text}, {part}) | 3 RTRIM({text}, {part}) | 3 BTRIM({text}, {part}) | 12 SUBSTRING({text}, {small})
        20 SUBSTRING({text} FROM {small} FOR {small}) | 10 SUBSTR({text}, {small}, {small}) | 8 LEFT({text}, {small})
        8 RIGHT({text}, {small}) | 12 LPAD({text}, {small}, {part}) | 12 RPAD({text}, {small}, {part})
        5 REPEAT({text}, {small}) | 10 REPLACE({text}, {part}, {part}) | 4 REVERSE({text}) | 5 CHR({int})
        14 OVERLAY({text} PLACING {part} FROM {small} FOR {small}) | 6 OVERLAY({text} PLACING {part} FROM {small})
        16 SPLIT_INDEX({text}, {part}, {small}) | 6 TRANSLATE({text}, 'lo,é', {part})
        20 REGEXP_REPLACE({text}, {regex}, {part}) | 10 REGEXP_EXTRACT({text}, {regex})
        8 REGEXP_EXTRACT({text}, {regex}, {count}) | 6 REGEXP_SUBSTR({text}, {regex}) | 2 MD5({text}) | 2 SHA1({text})
        2 SHA224({text}) | 2 SHA256({text}) | 2 SHA384({text}) | 2 SHA512({text}) | 2 SHA2({text}, 256)
        3 TO_BASE64({text}) | 3 FROM_BASE64(TO_BASE64({text})) | 3 HEX({text}) | 3 HEX({int}) | 3 BIN({int})
        4 URL_ENCODE({text}) | 3 COALESCE({text}, {text}) | 3 NULLIF({text}, {part}) | 3 GREATEST({text}, {text})
        4 IF({bool}, {text}, {part}) | 4 CASE {int} WHEN 7 THEN 'seven' WHEN n THEN {text} END | 3 ELT({small}, s, u)
        17 JSON_VALUE(js, {path}) | 17 JSON_QUERY(js, {path}) | 10 JSON_QUERY(js, {path} WITH CONDITIONAL WRAPPER)
        8 JSON_QUERY(js, {path} WITH UNCONDITIONAL ARRAY WRAPPER) | 6 JSON_STRING({num}) | 3 JSON_STRING({text})
        10 JSON_VALUE(js, {path} DEFAULT 'e' ON EMPTY DEFAULT 'x' ON ERROR) | 4 JSON_QUOTE({text})
        8 JSON_QUERY(js, {path} EMPTY ARRAY ON EMPTY EMPTY OBJECT ON ERROR) | 3 JSON_STRING({time})
        4 JSON_OBJECT('k' VALUE {num}, 'a' VALUE {text}) | 4 JSON_ARRAY({num}, {text}, {bool})
        3 ARRAY_JOIN(sarr, {part}) | 3 ARRAY_JOIN(sarr, {part}, '?')
    """,
    "bool": """
        30 {num} {compare} {num} | 6 odd {compare} {float} | 8 {text} {compare} {text} | 10 {time} {compare} {time}
        8 {num} BETWEEN {num} AND {num} | 4 {num} NOT BETWEEN {num} AND {num} | 8 {num} IN ({num}, {num})
        4 {int} NOT IN ({int}, {int}) | 6 {num} IS DISTINCT FROM {num} | 4 {text} IS NOT DISTINCT FROM {text}
        4 ({bool}) AND ({bool}) | 4 ({bool}) OR ({bool}) | 3 NOT ({bool}) | 3 ({bool}) IS NOT TRUE | 3 ({bool}) IS FALSE
        2 ({bool}) IS UNKNOWN | 4 {text} LIKE '%l_' | 4 {text} NOT LIKE '_%b%' | 4 {text} LIKE {part}
        12 REGEXP({text}, {regex}) | 4 STARTSWITH({text}, {part}) | 4 ENDSWITH({text}, {part}) | 5 IS_DECIMAL({text})
        4 IS_DIGIT({text}) | 4 IS_ALPHA({text}) | 17 JSON_EXISTS(js, {path}) | 4 ARRAY_CONTAINS({array}, {int})
        4 CAST({int} AS BOOLEAN) | 3 {num} BETWEEN SYMMETRIC {num} AND {num}
    """,
    "ts": """
        20 TIMESTAMPADD({unit}, {small}, {ts}) | 20 FLOOR({ts} TO {unit}) | 20 CEIL({ts} TO {unit})
        4 {ts} + INTERVAL '1' MONTH | 4 {ts} - INTERVAL '90' MINUTE | 3 {ts} + {int} * INTERVAL '1' DAY
        3 {ts} - INTERVAL '1 02:03:04.5' DAY TO SECOND | 3 {ts} + INTERVAL '1-2' YEAR TO MONTH
        4 CAST({time} AS TIMESTAMP(0)) | 4 CAST({time} AS TIMESTAMP(1)) | 4 CAST({time} AS TIMESTAMP)
        4 CAST({time} AS TIMESTAMP_LTZ(3)) | 4 COALESCE({ts}, {ts}) | 3 GREATEST({ts}, {ts})
    """,
    "date": """
        4 CAST({ts} AS DATE) | 2 {date} + INTERVAL '1' MONTH | 2 {date} - INTERVAL '3' DAY | 2 LAST_DAY({date})
    """,
    "other": """
        14 TIMESTAMPADD({unit}, {small}, {date}) | 10 FLOOR({date} TO {unit}) | 10 CEIL({date} TO {unit})
        2 {date} + INTERVAL '36' HOUR | 8 SPLIT({text}, {part}) | 4 REGEXP_EXTRACT_ALL({text}, {regex}, 0)
        2 ARRAY_DISTINCT({array}) | 2 ARRAY_REVERSE({array}) | 2 ARRAY_SORT({array}) | 3 ARRAY_SORT({array}, {bool})
        3 ARRAY_APPEND({array}, {int}) | 3 ARRAY_PREPEND({array}, {int}) | 4 ARRAY_REMOVE({array}, {int})
        3 ARRAY_CONCAT({array}, {array}) | 3 ARRAY_UNION({array}, {array}) | 4 ARRAY_EXCEPT({array}, {array})
        4 ARRAY_INTERSECT({array}, {array}) | 6 ARRAY_SLICE({array}, {small}) | 12 ARRAY_SLICE({array}, {small}, {small})
        5 ARRAY[{num}, {num}] | 2 MAP['k', {num}] | 2 ROW({num}, {text}) | 4 CAST({ts} AS TIME)
    """,
}

# Each text is read as each type, by a cast that cannot fail.
TEXTS = ["num", "frac", "bad", "yes", "tstr", "dstr", "iso", "'1.5d'", "'1e400'", "'10:15'", "'2026'", "'NaN'"]
TYPES = ["INT", "TINYINT", "DOUBLE", "FLOAT", "DECIMAL(6, 1)", "BOOLEAN", "DATE", "TIME", "TIMESTAMP(3)"]
PATTERNS = ["yyyy-MM-dd", "yy/M/d H:m:s", "yyyyMMddHHmmss", "dd MMM yyyy", "EEEE, MMMM d", "hh:mm a", "h''h''", "E D"]
PATTERNS += ["yyyy-MM-dd HH:mm:ss", "HH:mm:ss.SSS", "ss.SSSSSS", "ss.S", "yyyy-MM-dd''T''HH:mm:ssXXX", "dd/MM/yyyy"]
PATTERNS += ["YYYY-ww", "yyyy-MM", "yyyy-MM-dd HH:mm:ss.SSSSSS", "yyyy-M-d H:mm:ss", "kk KK", "yyyy-MM-dd HH"]
FIELDS = ["DOW", "DOY", "ISODOW", "ISOYEAR", "EPOCH", "MILLISECOND", "MICROSECOND", "NANOSECOND", "DECADE", "CENTURY"]
FIELDS += ["MILLENNIUM"]

SINGLES = r"""
    CAST(p * 100.0 AS INT) | CAST(0.908 * i AS DECIMAL(23, 3)) | p = 19.99 | q + 0.2 = 3.2 | d / dn | odd + 1 | 1 / 3
    1.0 / 3 | 2147483648 + 1 | 12345678901234567890 * 2 | 0.1 + 0.2 | 1e2 / 3 | .5 * 2 | 0.001 | -0.50 | 7 / 2.0
    CAST(d AS INT) | CAST(dn AS BIGINT) | CAST(f AS INT) | CAST(q AS TINYINT) | CAST(bo AS INT) | CAST(bo AS DOUBLE)
    CAST(bo AS STRING) | CAST(odd AS STRING) | CAST(tm AS STRING) | CAST(arr AS STRING) | CAST(m AS STRING)
    CAST(r AS STRING) | CAST(sarr AS STRING) | CAST(num AS INT) | CAST(frac AS DOUBLE) | CAST(u AS BYTES)
    CAST(CAST(u AS BYTES) AS STRING) | CAST(arr AS ARRAY<STRING>) | CAST(r AS ROW<x BIGINT, y STRING>)
    CAST(m AS MAP<STRING, DOUBLE>) | CAST(NULL AS INT) | CAST(i AS CHAR(6)) | CAST(ts AS VARCHAR(10)) | CAST(i AS CHAR)
    CAST(CAST(ts AS TIMESTAMP(0)) AS STRING) | CAST(CAST(ts AS TIMESTAMP(1)) AS STRING) | CAST(p AS DECIMAL)
    CAST(ts0 + INTERVAL '1' HOUR AS STRING) | CAST(TO_TIMESTAMP_LTZ(sec, 0) AS STRING) | CAST(FLOOR(ts0 TO DAY) AS STRING)
    CAST(TIMESTAMP '2026-01-01 00:00:00' AS STRING) | TIMESTAMP '2026-01-01 00:00:00.12' | DATE '2026-02-03' | TIME '01:02:03'
    ts > '2026-01-31 10:00:00' | dt = '2026-01-31' | dt < ts | i > '5' | num = 42 | num + 1 | s || i | CONCAT(s, i, p)
    bo = 'true' | bo = 1 | s IN ('l', 'Hello World') | i IN (7, NULL) | i NOT IN (1, 2) | p IN (2.5, 19.990) | dn = 0
    odd = odd + 0 | odd IN (d, big) | GREATEST(odd, d) | LEAST(d, odd) | COALESCE(ns, 'x', 'long') | COALESCE(n, 0.5)
    CASE WHEN bo THEN 'a' ELSE 'long' END || '|' | IF(bo, 'yes', 'no') || '|' | CASE WHEN bo THEN 1 ELSE 'x' END
    CASE WHEN z = 0 THEN NULL ELSE i / z END | i / NULLIF(z, 0) | CASE WHEN bo THEN dt ELSE ts END | IF(bo, NULL, i)
    s LIKE 'a.b\_c%' | s LIKE 'a.b!_c!%%' ESCAPE '!' | s LIKE '%line%' | s LIKE 'a%D_line _' | 'a\b' || e LIKE 'a\b'
    s SIMILAR TO '(Hello|Bye) W_rld' | s SIMILAR TO 'ello' | s SIMILAR TO '[a-z]+' | s NOT SIMILAR TO '%o{2}%'
    REGEXP_REPLACE(s, '(l)', '$1x') | REGEXP_REPLACE(s, 'o', '\\') | REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2)
    REGEXP_EXTRACT(u, '\p{L}+') | REGEXP_EXTRACT(u, '\p{Alpha}+') | REGEXP_EXTRACT(s, '(l)\1') | REGEXP(u, '\bé')
    REGEXP_EXTRACT(u, '(?i)É') | REGEXP_EXTRACT(s, '\Q.b\E') | REGEXP_EXTRACT(s, '[[:alpha:]]+') | REGEXP_EXTRACT_ALL(s, '(l)o')
    URL_DECODE(url) | PARSE_URL(url, 'HOST') | PARSE_URL(url, 'PATH') | PARSE_URL(url, 'QUERY') | PARSE_URL(url, 'REF')
    PARSE_URL(url, 'PROTOCOL') | PARSE_URL(url, 'FILE') | PARSE_URL(url, 'AUTHORITY') | PARSE_URL(url, 'USERINFO')
    PARSE_URL(url, 'QUERY', 'k') | STR_TO_MAP(csv) | STR_TO_MAP(csv, ',', 'a') | SPLIT_INDEX(csv, 44, 1) | UNHEX(HEX(s))
    ENCODE(u, 'UTF-8') | DECODE(ENCODE(u, 'UTF-8'), 'UTF-8') | CHARACTER_LENGTH(u) | PI() | E() | CEILING(p) | POWER(j, 0.5)
    TO_TIMESTAMP(tstr) | TO_TIMESTAMP(dstr) | TO_TIMESTAMP(iso) | TO_DATE(tstr) | TO_DATE(dstr) | TO_DATE(bad) | TO_DATE(iso)
    TO_TIMESTAMP_LTZ(ms, 3) | TO_TIMESTAMP_LTZ(sec, 0) | TO_TIMESTAMP_LTZ(ms) | TO_TIMESTAMP_LTZ(d, 0) | TO_TIMESTAMP_LTZ(p, 0)
    TO_TIMESTAMP_LTZ(b, 0) | TO_TIMESTAMP_LTZ(tstr) | FROM_UNIXTIME(sec) | FROM_UNIXTIME(ms / 1000) | FROM_UNIXTIME(i)
    TO_TIMESTAMP(FROM_UNIXTIME(sec)) | UNIX_TIMESTAMP(tstr) | UNIX_TIMESTAMP(dstr) | UNIX_TIMESTAMP(CAST(ts AS STRING))
    UNIX_TIMESTAMP(iso) | CONVERT_TZ(tstr, 'UTC', 'Asia/Tokyo') | CONVERT_TZ(tstr, 'America/New_York', 'UTC')
    CONVERT_TZ(iso, 'UTC', 'GMT+02:00') | DATE_FORMAT(tstr, 'HH:mm') | DATE_FORMAT(dstr, 'yyyy') | DATE_FORMAT(dt, 'yyyy/MM')
    DATE_FORMAT(TO_TIMESTAMP_LTZ(ms, 3), 'yyyy-MM-dd HH:mm:ss.SSS') | HOUR(tm) | EXTRACT(SECOND FROM tm) | HOUR(dt)
    tm + INTERVAL '1' HOUR | FLOOR(tm TO HOUR) | ts + INTERVAL '0.5' SECOND | ts - INTERVAL '1' YEAR | INTERVAL '2' DAY + ts
    ts + INTERVAL '1:30' HOUR TO MINUTE | ts + INTERVAL '-1' DAY | ts + INTERVAL '10' SECONDS | ts + INTERVAL '1' DAY * j
    m['a'] | m['zz'] | r.a | r.c | r.a IS NULL | r IS NULL | sarr[1] | arr[neg] | arr[i] | MAP_KEYS(m) | MAP_VALUES(m)
    MAP_ENTRIES(m) | CARDINALITY(m) | MAP_FROM_ARRAYS(ARRAY['a', 'b'], ARRAY[i, j]) | MAP_UNION(m, MAP['a', 5]) | arr = arr2
    ELEMENT(ARRAY[i]) | ARRAY['a', 'long'] | ARRAY_SORT(sarr, FALSE, TRUE) | ARRAY_MAX(sarr) | ARRAY_CONTAINS(sarr, 'a')
    js IS JSON | js IS NOT JSON | js IS JSON OBJECT | js IS JSON ARRAY | num IS JSON SCALAR | bad IS JSON | JSON_STRING(r)
    JSON_STRING(arr) | JSON_STRING(m) | JSON_STRING(bo) | JSON_UNQUOTE(JSON_QUOTE(u)) | JSON_UNQUOTE(s) | JSON_OBJECT()
    JSON_VALUE(js, '$.a.b' RETURNING INT) | JSON_VALUE(js, '$.t' RETURNING BOOLEAN) | JSON_VALUE(js, '$.d' RETURNING DOUBLE)
    JSON_EXISTS(js, 'strict $.no' TRUE ON ERROR) | JSON_EXISTS(js, '$.a' UNKNOWN ON ERROR) | JSON_ARRAY(n, s NULL ON NULL)
    JSON_OBJECT(KEY 'z' VALUE n, KEY 'a' VALUE r ABSENT ON NULL) | JSON_OBJECT('o' VALUE JSON_OBJECT('l' VALUE JSON_ARRAY(i)))
    JSON_VALUE('{"a": 1e3, "b": 12345678901234567890}' || e, '$.a') | JSON_QUERY('{"b": [1.0, 1e3], "a": {}}' || e, '$')
    JSON_VALUE('{a: ''x''}' || e, '$.a') | JSON_VALUE('{"a": 1} x' || e, '$.a') | JSON_VALUE(js, '$.l[-1]')
"""

NESTED = 400


def fill(form: str, chance: random.Random, depth: int) -> str:
    def argument(match: re.Match[str]) -> str:
        kind = match[1]
        if depth > 0 and kind in FORMS:
            return f"({fill(chance.choice(forms_of(kind))[1], chance, depth - 1)})"
        return chance.choice(ARGUMENTS[kind])

    return re.sub(r"\{([a-z]+)\}", argument, form)


def entries(table: str) -> list[str]:
    return [entry for line in table.splitlines() for entry in line.strip().split(" | ") if entry]


def forms_of(kind: str) -> list[tuple[int, str]]:
    parts = [entry.split(" ", 1) for entry in entries(FORMS[kind])]
    return [(int(count), form) for count, form in parts]


def generate() -> list[str]:
    forms = [form for kind in FORMS for form in forms_of(kind)]
    # Each has its own seed, so that a new form changes no other.
    made = [fill(form, random.Random(f"{form}{n}"), 0) for count, form in forms for n in range(count)]
    made += entries(SINGLES)
    made += [f"TRY_CAST({text} AS {kind})" for text in TEXTS for kind in TYPES]
    made += [f"EXTRACT({field} FROM {time})" for field in FIELDS for time in ("ts", "ts6", "dt")]
    for pattern in PATTERNS:
        made += [f"DATE_FORMAT(ts6, '{pattern}')", f"FROM_UNIXTIME(sec, '{pattern}')"]
        for text in ("tstr", "iso", f"DATE_FORMAT(ts, '{pattern}')"):
            made += [f"{name}({text}, '{pattern}')" for name in ("TO_TIMESTAMP", "TO_DATE", "UNIX_TIMESTAMP")]
    for seed in range(NESTED):
        chance = random.Random(seed)
        made.append(fill(chance.choice(forms)[1], chance, 1))
    return list(dict.fromkeys(made))
