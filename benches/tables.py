"""The tables that several workloads read: their columns, an aggregate of all of them, and each peer's spelling."""

from pathlib import Path

from engines import duck_json
from lakes import Column, view

PATIENT = [
    Column("$.id", "id", "VARCHAR(256)"),
    Column("$.identifier[0].system", "system_identifier", "VARCHAR(40)"),
    Column("$.gender", "gender", "VARCHAR(10)"),
    Column("$.birthDate", "birthdate", "DATE"),
]
PATIENT_SUMS = (
    "count(*), sum(length(id)), sum(length(system_identifier)), sum(length(gender)), sum(extract(year from birthdate))"
)
CLICK_PATIENT = "id String, identifier Array(Tuple(system String)), gender String, birthDate Nullable(Date32)"

OBSERVATION = [
    Column("$.id", "id", "VARCHAR(64)"),
    Column("$.subject.reference", "subject", "VARCHAR(80)"),
    Column("$.code.coding[0].code", "code", "VARCHAR(20)"),
    Column("$.effectiveDateTime", "taken", "TIMESTAMP"),
    Column("$.valueQuantity.value", "amount", "DOUBLE"),
]
OBSERVATION_SUMS = (
    "count(*), sum(length(id)), sum(length(subject)), sum(length(code)), sum(extract(hour from taken)), sum(amount)"
)
DUCK_OBSERVATION = (
    "id VARCHAR, subject STRUCT(reference VARCHAR), code STRUCT(coding STRUCT(code VARCHAR)[]), "
    "effectiveDateTime TIMESTAMP, valueQuantity STRUCT(value DOUBLE)"
)
DUCK_OBSERVATION_COLUMNS = (
    "r.id id, r.subject.reference subject, r.code.coding[1].code code, r.effectiveDateTime taken, "
    "r.valueQuantity.value amount"
)
CLICK_OBSERVATION = (
    "id String, subject Tuple(reference String), code Tuple(coding Array(Tuple(code String))), "
    "effectiveDateTime String, valueQuantity Tuple(value Nullable(Float64))"
)

ITEM_VIEW = view(
    [
        Column("^.id", "order_id", "BIGINT"),
        Column("^.customer.city", "city", "NVARCHAR(40)"),
        Column("$.sku", "sku", "VARCHAR(20)"),
        Column("$.quantity", "quantity", "INTEGER"),
        Column("$.price", "price", "DOUBLE"),
    ],
    "$.items[*]",
    namefilter=r"orders.*\.avro",
)
ITEM_SUMS = "count(*), sum(order_id % 1000), count(distinct city), sum(length(sku)), sum(quantity), sum(price)"


def duck_patients(files: Path) -> str:
    columns = {"id": "VARCHAR", "identifier": "STRUCT(system VARCHAR)[]", "gender": "VARCHAR", "birthDate": "DATE"}
    source = duck_json(files, "unstructured", columns)
    return f"SELECT id, identifier[1].system system_identifier, gender, birthDate birthdate {source}"


def duck_observations(files: Path, form: str = "newline_delimited") -> str:
    return f"""SELECT {DUCK_OBSERVATION_COLUMNS}
        FROM read_json('{files}', format='{form}', records=false, columns={{r: 'STRUCT({DUCK_OBSERVATION})'}})"""


def click_patients(source: str) -> str:
    """`source` gives each patient as the tuple `r`."""
    return f"""SELECT r.id id, r.identifier[1].system system_identifier, r.gender gender, r.birthDate birthdate
        FROM ({source})"""


def click_observations(source: str) -> str:
    """`source` gives each observation as the tuple `r`."""
    return f"""SELECT r.id id, r.subject.reference subject, r.code.coding[1].code code,
        parseDateTimeBestEffort(r.effectiveDateTime, 'UTC') taken, r.valueQuantity.value amount FROM ({source})"""


def click_items(files: Path) -> str:
    return f"""SELECT id order_id, customer.city city, i.sku sku, i.quantity quantity, i.price price
        FROM file('{files}/*.avro', Avro) ARRAY JOIN items AS i"""
