"""Derives the reader's table of operator codes and option fields from LiteRT's and Circle's own bindings.

Run it to update the table after either has a new release.
"""

import inspect
import json
import re
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from circle_schema import circle

import opweave.frontends.tflite

TABLE = Path(opweave.frontends.tflite.__file__).with_name("schema.json")


def members(enum):
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


def circle_class(name):
    return getattr(sys.modules[f"{circle.__name__}.{name.removesuffix('T')}"], name)


def snake_case(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _fields(table):
    """By name: the slot, the type and the default. Each accessor's source says all three."""
    fields = {}
    for name in vars(getattr(sys.modules[table.__module__], f"{table.__name__}T")()):
        source = inspect.getsource(getattr(table, name[0].upper() + name[1:]))
        slot, scalar = int(re.search(r"Offset\((\d+)\)", source)[1]) // 2 - 2, re.search(r"Get\(.*?(\w+)Flags", source)
        kind = "string" if scalar is None else np.dtype(scalar[1].lower()).name + "[]" * ("Vector(" in source)
        is_plain = scalar is not None and "Vector(" not in source
        fields[snake_case(name)] = [slot, kind, json.loads(source.split()[-1].lower()) if is_plain else None]
    return fields


def derive():
    options = {}
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        names = members(circle_class(union)) | members(getattr(tflite, union))
        tables = {tag: getattr(tflite, name, None) or circle_class(name) for tag, name in names.items() if tag}
        options[union] = {str(tag): fields for tag, table in sorted(tables.items()) if (fields := _fields(table))}
    operators = members(circle_class("BuiltinOperator")) | members(tflite.BuiltinOperator)
    return {"operators": {str(code): name for code, name in sorted(operators.items())}, **options}


if __name__ == "__main__":
    TABLE.write_text(json.dumps(derive(), separators=(",", ":")).replace("]},", "]},\n") + "\n")
