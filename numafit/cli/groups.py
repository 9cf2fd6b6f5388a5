"""Flags that belong together, declared once as a dataclass and taken by commands as one value."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


class FlagGroup:
    """Each field of a subclass is a flag of every command that has a parameter of that type."""


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it, with one parameter for each flag."""
    signature = inspect.signature(command)
    groups = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, FlagGroup)
    }

    @wraps(command)
    def spread(**values: Any) -> None:
        for name, group in groups.items():
            fields = inspect.signature(group).parameters
            values[name] = group(**{field: values.pop(field) for field in fields})
        command(**values)

    parameters = [p for name, p in signature.parameters.items() if name not in groups]
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()
    spread.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
