"""The shape of a JSON document: what a script that reads it relies on."""

from collections import defaultdict

_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


def shape_of(document):
    """The types found at each path, such as `{".pods[].name": "null|string"}`."""
    types = defaultdict(set)

    def visit(path, value):
        types[path or "."].add(_TYPES[type(value)])
        if isinstance(value, dict):
            for key, each in value.items():
                visit(f"{path}.{key}", each)
        elif isinstance(value, list):
            for each in value:
                visit(f"{path}[]", each)

    visit("", document)
    return {path: "|".join(sorted(found)) for path, found in types.items()}


def changes(shape, document):
    """The paths of `shape` that the document lacks or has other types at. New keys are none."""
    now = shape_of(document)
    return {path: (types, now.get(path)) for path, types in shape.items() if now.get(path) != types}
