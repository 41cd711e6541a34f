"""Synthetic records, each drawn from a seeded generator."""

import uuid
from random import Random
from typing import Any

FAMILY = ["Müller", "Okafor", "Nguyễn", "O'Brien", "Kowalski", "García", "山田", "Haddad", "Smith"]
GIVEN = ["Ana", "Björn", "Chidi", "Dara", "Émile", "Farah", "Goran", "Hana", "Iris", "José"]
CITY = ["Boston", "Graz", "São Paulo", "Lagos", "Kraków", "Osaka", "Leeds", "Lyon"]
TESTS = [
    ("8302-2", "Body height", "cm"),
    ("29463-7", "Body weight", "kg"),
    ("8867-4", "Heart rate", "/min"),
    ("2339-0", "Glucose", "mg/dL"),
    ("2093-3", "Total cholesterol", "mg/dL"),
]

Json = dict[str, Any]


def new_id(rng: Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128)))


def day(rng: Random, first: int, last: int) -> str:
    return f"{rng.randint(first, last)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def instant(rng: Random) -> str:
    return f"{day(rng, 2015, 2025)}T{rng.randrange(24):02}:{rng.randrange(60):02}:{rng.randrange(60):02}Z"


def concept(system: str, code: str, text: str) -> Json:
    return {"coding": [{"system": system, "code": code, "display": text}], "text": text}


def patient(rng: Random) -> Json:
    family, given = rng.choice(FAMILY), rng.sample(GIVEN, rng.randint(1, 3))
    rows = "".join(f'<tr><td class="k">{name}</td><td>{family}</td></tr>' for name in given * 3)
    doc: Json = {
        "resourceType": "Patient",
        "id": new_id(rng),
        "meta": {"versionId": str(rng.randint(1, 9)), "lastUpdated": instant(rng)},
        "text": {
            "status": "generated",
            "div": f'<div xmlns="http://www.w3.org/1999/xhtml"><table>{rows}</table></div>',
        },
        "identifier": [
            {
                "use": "usual",
                "type": concept("http://terminology.hl7.org/CodeSystem/v2-0203", "MR", "Medical record"),
                "system": f"urn:oid:1.2.36.146.595.{rng.randrange(999)}.0.1",
                "value": str(rng.getrandbits(32)),
            }
            for _ in range(rng.randint(1, 3))
        ],
        "active": rng.random() < 0.9,
        "name": [{"use": "official", "family": family, "given": given}],
        "telecom": [{"system": "phone", "value": f"555-{rng.randrange(10000):04}", "use": "home"}],
        "gender": rng.choice(["male", "female", "other", "unknown"]),
        "birthDate": day(rng, 1930, 2020),
        "address": [
            {
                "line": [f"{rng.randint(1, 999)} Lake Road"],
                "city": rng.choice(CITY),
                "postalCode": f"{rng.randrange(100000):05}",
            }
        ],
    }
    if rng.random() < 0.05:
        del doc["birthDate"]
    return doc


def observation(rng: Random, subject: str | None = None) -> Json:
    code, text, unit = rng.choice(TESTS)
    doc: Json = {
        "resourceType": "Observation",
        "id": new_id(rng),
        "meta": {"profile": ["http://hl7.org/fhir/StructureDefinition/vitalsigns"]},
        "status": "final",
        "category": [
            concept("http://terminology.hl7.org/CodeSystem/observation-category", "vital-signs", "Vital signs")
        ],
        "code": concept("http://loinc.org", code, text),
        "subject": {"reference": f"Patient/{subject or new_id(rng)}"},
        "encounter": {"reference": f"Encounter/{new_id(rng)}"},
        "effectiveDateTime": instant(rng),
        "issued": instant(rng),
    }
    if rng.random() < 0.9:
        doc["valueQuantity"] = {
            "value": rng.randrange(40000) / 100,
            "unit": unit,
            "system": "http://unitsofmeasure.org",
        }
    else:
        doc["valueString"] = 'not taken: "declined"\n'
    return doc


def bundle(rng: Random) -> Json:
    person = patient(rng)
    resources = [person] + [
        observation(rng, str(person["id"]))
        if rng.random() < 0.6
        else {
            "resourceType": "Claim",
            "id": new_id(rng),
            "status": "active",
            "created": instant(rng),
            "item": [
                {
                    "sequence": n,
                    "productOrService": concept("http://snomed.info/sct", "185349003", "Check-up"),
                    "net": {"value": rng.randrange(90000) / 100, "currency": "USD"},
                }
                for n in range(1, 4)
            ],
        }
        for _ in range(rng.randint(100, 900))
    ]
    return {
        "resourceType": "Bundle",
        "id": new_id(rng),
        "type": "collection",
        "entry": [{"fullUrl": f"urn:uuid:{r['id']}", "resource": r} for r in resources],
    }


ORDER_SCHEMA: Json = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "placed", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "note", "type": ["null", "string"]},
        {
            "name": "customer",
            "type": {
                "type": "record",
                "name": "Customer",
                "fields": [
                    {"name": "id", "type": "string"},
                    {"name": "name", "type": "string"},
                    {"name": "city", "type": "string"},
                ],
            },
        },
        {"name": "tags", "type": {"type": "map", "values": "string"}},
        {
            "name": "items",
            "type": {
                "type": "array",
                "items": {
                    "type": "record",
                    "name": "Item",
                    "fields": [
                        {"name": "sku", "type": "string"},
                        {"name": "title", "type": "string"},
                        {"name": "quantity", "type": "int"},
                        {"name": "price", "type": "double"},
                    ],
                },
            },
        },
    ],
}


def order(rng: Random) -> Json:
    return {
        "id": rng.getrandbits(40),
        "placed": rng.randint(1_600_000_000_000, 1_800_000_000_000),
        "note": "Leave at the side door" if rng.random() < 0.3 else None,
        "customer": {"id": new_id(rng), "name": f"{rng.choice(GIVEN)} {rng.choice(FAMILY)}", "city": rng.choice(CITY)},
        "tags": {"channel": rng.choice(["web", "app", "store"]), "campaign": f"c{rng.randrange(50)}"},
        "items": [
            {
                "sku": f"SKU-{rng.randrange(100000):05}",
                "title": f"Product number {rng.randrange(100000)}",
                "quantity": rng.randint(1, 9),
                "price": rng.randrange(100, 50000) / 100,
            }
            for _ in range(rng.randint(1, 6))
        ],
    }


def sale(rng: Random) -> Json:
    return {
        "id": f"{rng.getrandbits(128):032x}",
        "city": rng.choice(CITY),
        "sold": instant(rng),
        "quantity": rng.randint(1, 9),
        "price": rng.randrange(100, 50000) / 100,
    }
