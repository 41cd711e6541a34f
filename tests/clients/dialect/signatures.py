"""The functions, aggregates, operators and casts of PostgreSQL's catalog, and how each is called."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from dialect.samples import SAMPLES
from dialect.servers import Client
from generated_sql import split

# What the polymorphic types stand for: an element type, and its array type.
ELEMENTS = ["int4", "text"]
ANY_ELEMENT = {"any", "anyelement", "anynonarray", "anycompatible", "anycompatiblenonarray"}
ANY_ARRAY = {"anyarray", "anycompatiblearray"}
# Where no array is involved, these are tried too.
FURTHER_ELEMENTS = ["numeric", "timestamp", "bool"]

# Functions that tell of the server, the session or the catalog, or that read its settings or tables.
OUT_OF_SCOPE = re.compile(
    r"""_?pg_.* | has_.*_privilege | to_reg.* | current_.* | (session|system)_user | getpgusername | version
    | format_type | (obj|col|shobj)_description | row_security_active | inet_(client|server)_.* | txid_.* | mxid_age
    | binary_upgrade_.* | get_?(current_ts_config|databaseencoding) | (icu_)?unicode_version | .*_to_xml.* | ts_.*
    | satisfies_hash_partition | .*_(accum|combine|final)(_inv)? | float8_(regr_.*|avg|corr|covar_.*|var_.*|stddev_.*)
    | int8_avg | int2int4_sum | .*(_in|_out|out|_?send|_recv|_validator|_handler)""",
    re.VERBOSE,
)
# Their values cannot be compared, so only their types are.
CLOCKS = ("now", "transaction_timestamp", "statement_timestamp")
# These have a syntax of their own, unless they are quoted.
KEYWORDS = split(
    "bit; char; extract; interval; json_object; like; normalize; numeric; overlaps; position; time; timestamp"
)
# A large number would make these build something as large.
GROWING = ("repeat", "lpad", "rpad", "generate_series", "array_fill", "factorial")


class Form(Enum):
    FUNCTION = auto()
    SET_FUNCTION = auto()
    AGGREGATE = auto()
    ORDERED_SET = auto()
    WINDOW = auto()
    OPERATOR = auto()
    CAST = auto()


@dataclass(frozen=True)
class Signature:
    form: Form
    # For a cast, the type that it gives.
    name: str
    types: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.types)})"

    def is_huge(self, arguments: Sequence[str]) -> bool:
        large = r"\d{5}(?<!\.\d{5})(?<!\.\d{6})|\.0000|e-?\d\d|[iI]nfinity|'(?!202)\d{4}-"
        return self.name in GROWING and any(re.search(large, argument) for argument in arguments)

    def call(self, arguments: Sequence[str]) -> str:
        if self.form is Form.CAST:
            return f"CAST({arguments[0]} AS {self.name})"
        if self.form is Form.OPERATOR:
            *left, right = arguments
            return " ".join([*left, self.name, right])
        if self.form is Form.ORDERED_SET:
            *direct, ordered = arguments
            return f"{self.name}({', '.join(direct)}) WITHIN GROUP (ORDER BY {ordered})"
        name = f'"{self.name}"' if self.name in KEYWORDS else self.name
        call = f"{name}({', '.join(arguments) or ('*' if self.form is Form.AGGREGATE else '')})"
        return f"{call} OVER (ORDER BY n)" if self.form is Form.WINDOW else call

    def query(self, lists: Sequence[Sequence[str]]) -> str:
        """Has a column for each list of arguments, which are constants."""
        calls = ", ".join(map(self.call, lists))
        if self.name in CLOCKS:
            return f"SELECT {calls} WHERE false"
        if self.form in (Form.AGGREGATE, Form.ORDERED_SET, Form.WINDOW):
            return f"SELECT {calls} FROM (VALUES (1), (2), (3)) v (n)"
        return f"SELECT {calls}"

    def query_over_columns(self, lists: Sequence[Sequence[str]]) -> str:
        """Has a row for each list of arguments."""
        names = [f"x{n}" for n in range(len(self.types))]
        rows = ", ".join(f"({n}, {', '.join(arguments)})" for n, arguments in enumerate(lists))
        source = f"FROM (VALUES {rows}) v (n, {', '.join(names)})"
        if self.form is Form.ORDERED_SET:
            return f"SELECT {self.call([*lists[-1][:-1], names[-1]])} {source}"
        if self.form is Form.AGGREGATE:
            return f"SELECT {self.call(names).removesuffix(')')} ORDER BY n) {source}"
        return f"SELECT n, {self.call(names)} {source}"


def instances(form: Form, name: str, declared: str) -> Iterator[Signature]:
    """The signature for each choice of its polymorphic types, unless it takes a type that has no samples."""
    types = [re.sub(r"^_(.*)", r"\1[]", kind) for kind in declared.split()]
    elements = ELEMENTS if ANY_ARRAY & set(types) else ELEMENTS + FURTHER_ELEMENTS
    choices = [dict.fromkeys(ANY_ELEMENT, kind) | dict.fromkeys(ANY_ARRAY, f"{kind}[]") for kind in elements]
    for chosen in dict.fromkeys(tuple(choice.get(kind, kind) for kind in types) for choice in choices):
        if SAMPLES.keys() >= set(chosen):
            yield Signature(form, name, chosen)


def catalog(postgres: Client, sql: str) -> list[list[str]]:
    outcome = postgres.run(sql)
    assert outcome.rows, outcome
    return [[value or "" for value in row] for row in outcome.rows]


def functions(postgres: Client) -> list[Signature]:
    # A variadic function gets two of its last argument.
    rows = catalog(
        postgres,
        """SELECT proname,
            CASE WHEN aggkind <> 'n' THEN 'ORDERED_SET' WHEN prokind = 'a' THEN 'AGGREGATE'
                WHEN prokind = 'w' THEN 'WINDOW' WHEN proretset THEN 'SET_FUNCTION' ELSE 'FUNCTION' END,
            (SELECT string_agg(typname, ' ' ORDER BY n)
                FROM unnest(CASE WHEN provariadic = 0 OR aggkind = 'h' THEN proargtypes::oid[]
                    ELSE (proargtypes::oid[])[:pronargs - 2] || provariadic || provariadic END)
                    WITH ORDINALITY u (type, n)
                JOIN pg_type t ON t.oid = type)
        FROM pg_proc LEFT JOIN pg_aggregate ON aggfnoid = pg_proc.oid
        WHERE pronamespace = 'pg_catalog'::regnamespace AND provolatile <> 'v'
            AND prorettype::regtype::text NOT IN ('internal', 'trigger', 'event_trigger', 'cstring', 'void')
            AND (prorettype <> 'record'::regtype OR proallargtypes IS NOT NULL)
        ORDER BY 1, 2, 3""",
    )
    found = (instances(Form[form], name, types) for name, form, types in rows if not OUT_OF_SCOPE.fullmatch(name))
    return list(dict.fromkeys(itertools.chain.from_iterable(found)))


def operators(postgres: Client) -> list[Signature]:
    rows = catalog(
        postgres,
        """SELECT oprname, concat_ws(' ', l.typname, r.typname)
        FROM pg_operator LEFT JOIN pg_type l ON l.oid = oprleft JOIN pg_type r ON r.oid = oprright ORDER BY 1, 2""",
    )
    return list(dict.fromkeys(found for name, types in rows for found in instances(Form.OPERATOR, name, types)))


def casts() -> list[Signature]:
    """From each type to each, whether or not PostgreSQL has such a cast."""
    return [Signature(Form.CAST, target, (source,)) for source, target in itertools.permutations(SAMPLES, 2)]
