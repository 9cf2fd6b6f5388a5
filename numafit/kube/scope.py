"""Which objects a command is about: a namespace, and a selector in kubectl's spelling."""

import re

from msgspec import Struct

from numafit.errors import InputError
from numafit.kube.selectors import Expression, Labels, LabelSelector

_KEY = r"(?P<key>[A-Za-z0-9][\w./-]*)"
_ABSENT = re.compile(rf"!\s*{_KEY}", re.ASCII)
_COMPARISON = re.compile(rf"{_KEY}\s*(?:(?P<sign>==?|!=|>|<)\s*(?P<value>[\w.-]*))?", re.ASCII)
_SET = re.compile(rf"{_KEY}\s+(?P<sign>in|notin)\s*\((?P<values>[\w.,\s-]*)\)", re.ASCII)
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")


class Scope(Struct, frozen=True):
    """By default it holds everything."""

    namespace: str | None = None
    selector: LabelSelector = LabelSelector()

    def holds(self, namespace: str | None, labels: Labels) -> bool:
        return self.namespace in (None, namespace) and self.selector.matches(labels)


def parse_selector(text: str) -> LabelSelector:
    """Such as `app=web,tier in (a, b),!canary`."""
    terms = _COMMA_OUTSIDE_BRACKETS.split(text) if text.strip() else []
    return LabelSelector(match_expressions=tuple(_parse_term(term.strip()) for term in terms))


def _parse_term(term: str) -> Expression:
    if found := _ABSENT.fullmatch(term):
        return Expression(found["key"], "DoesNotExist")
    if found := _SET.fullmatch(term):
        values = tuple(value.strip() for value in found["values"].split(","))
        return Expression(found["key"], _OPERATORS[found["sign"]], values)
    if found := _COMPARISON.fullmatch(term):
        if not found["sign"]:
            return Expression(found["key"], "Exists")
        if found["sign"] not in "<>" or found["value"].isdecimal():
            return Expression(found["key"], _OPERATORS[found["sign"]], (found["value"],))
    raise InputError(f"{term!r} is not a label selector such as app=web or 'tier in (a, b)'")
