"""YAML or JSON text, as Kubernetes takes either."""

from typing import Any

import msgspec
import yaml

from numafit.errors import InputError

MAX_DEPTH = 100
MAX_VALUES = 5_000_000  # with YAML's aliases written out


def parse_documents(text: str, origin: str) -> list[Any]:
    """Every document that is not empty."""
    looks_like_json = text.lstrip().startswith(("{", "["))
    try:
        try:
            documents = [msgspec.json.decode(text)]
        except msgspec.DecodeError as error:
            # PyYAML would take a minute to find the same fault in a large file.
            if looks_like_json and len(text) > 100_000:
                raise InputError(f"{origin}: {error}") from error
            documents = [found for found in yaml.safe_load_all(text) if found is not None]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{origin}: {line}not YAML or JSON: {error.problem}") from error
    except RecursionError as error:
        raise InputError(f"{origin}: nests deeper than the limit of {MAX_DEPTH}") from error
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: not YAML or JSON: {error}") from error
    _check_extent(documents, origin)
    return documents


def _check_extent(documents: list[Any], origin: str) -> None:
    level, values = documents, 0
    for _ in range(MAX_DEPTH):
        holders = [value for value in level if isinstance(value, (dict, list))]
        values += sum(map(len, holders))
        if values > MAX_VALUES:
            raise InputError(f"{origin}: holds more than the limit of {MAX_VALUES:,} values")
        if not holders:
            return
        level = [v for held in holders for v in (held.values() if isinstance(held, dict) else held)]
    raise InputError(f"{origin}: nests deeper than the limit of {MAX_DEPTH}")
