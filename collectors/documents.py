"""YAML or JSON text, as Kubernetes takes either."""

from typing import Any

import msgspec
import yaml

from numafit.errors import InputError, located

MAX_DEPTH = 100
MAX_VALUES = 5_000_000  # with YAML's aliases written out
_TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH}"


def parse_documents(text: str, origin: str) -> list[Any]:
    """Every document that is not empty."""
    with located(origin):
        try:
            documents = _json_or_yaml(text)
        except RecursionError as error:
            raise InputError(_TOO_DEEP) from error
        _check_extent(documents)
    return documents


def _json_or_yaml(text: str) -> list[Any]:
    try:
        return [msgspec.json.decode(text)]
    except msgspec.DecodeError as error:
        # PyYAML would take a minute to find the same fault in a large file.
        if len(text) > 100_000 and text.lstrip().startswith(("{", "[")):
            raise InputError(str(error)) from error
    try:
        return [document for document in yaml.safe_load_all(text) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}not YAML or JSON: {error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"not YAML or JSON: {error}") from error


def _check_extent(documents: list[Any]) -> None:
    """A level at a time, since aliases can make a short text endless."""
    level, values = documents, 0
    for _ in range(MAX_DEPTH):
        holders = [value for value in level if isinstance(value, (dict, list))]
        values += sum(map(len, holders))
        if values > MAX_VALUES:
            raise InputError(f"holds more than the limit of {MAX_VALUES:,} values")
        if not holders:
            return
        level = []
        for holder in holders:
            level += holder.values() if isinstance(holder, dict) else holder
    raise InputError(_TOO_DEEP)
