import pyarrow as pa


def bench_join():
    people = pa.table({"id": [1, 2, 3], "name": ["Ada", "Bo", "Cy"]})
    visits = pa.table({"person": [2, 3, 3], "day": [5, 6, 7]})
    return lambda: people.join(visits, "id", "person", "inner", coalesce_keys=False).sort_by("day")
