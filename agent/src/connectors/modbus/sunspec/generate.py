#!/usr/bin/env python3
"""Makes models.txt from the SunSpec Alliance's model definitions.

usage: generate.py FOLDER > models.txt

FOLDER holds the files model_N.json: `json` in the repository sunspec/models, or
`sunspec2/models/json` in the Python package pysunspec2. models.rs describes the output.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HEADER = """\
# The SunSpec information models, copyright SunSpec Alliance, under the Apache License 2.0.
# generate.py reduced them to names, types and scale factors, from the copy in pysunspec2 1.3.7."""
FAMILIES = {
    "inverter": (101, 102, 103, 111, 112, 113),
    "meter": (201, 202, 203, 204, 211, 212, 213, 214),
}
# The types that are read alike, "not implemented" included.
TYPES = {
    "u16": ("uint16", "enum16", "bitfield16", "count"),
    "u32": ("uint32", "enum32", "bitfield32"),
    "u64": ("uint64", "bitfield64"),
    "i16": ("int16",),
    "i32": ("int32",),
    "i64": ("int64",),
    "f32": ("float32",),
    "f64": ("float64",),
    "sf": ("sunssf",),
    "acc32": ("acc32", "ipaddr"),
}


def words(group: dict[str, Any]) -> Iterator[str]:
    for point in group.get("points", []):
        kind = next((short for short, kinds in TYPES.items() if point["type"] in kinds), point["type"])
        size = point["size"] if kind == "string" else ""
        factor = f":{point['sf']}" if "sf" in point else ""
        yield f"{point['name']}:{kind}{size}{factor}"
    for inner in group.get("groups", []):
        count = f"*{inner['count']}" if "count" in inner else ""
        yield from (f"({inner['name']}{count}", *words(inner), ")")


def line(model: dict[str, Any]) -> str:
    group = model["group"]
    name = next((family for family, ids in FAMILIES.items() if model["id"] in ids), group["name"])
    first, second, *rest = words(group)
    assert (first, second) == ("ID:u16", "L:u16"), f"model {model['id']} has an odd header"
    return " ".join([str(model["id"]), name, *rest])


def main(folder: str) -> None:
    models = [json.loads(path.read_text()) for path in Path(folder).glob("model_*.json")]
    assert models, f"{folder} holds no model_N.json"
    print(HEADER, *map(line, sorted(models, key=lambda model: model["id"])), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
