import jsonschema

FIELDS = {f"field{n}": {"type": "string", "maxLength": 20 + n} for n in range(60)}
SCHEMA = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "definitions": FIELDS,
    "properties": {name: {"$ref": f"#/definitions/{name}"} for name in FIELDS},
}


def bench_validate():
    order = dict.fromkeys(FIELDS, "text")
    return lambda: jsonschema.validate(order, SCHEMA)
