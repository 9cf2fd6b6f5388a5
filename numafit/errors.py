"""The one error that is the user's to fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Unusable input. The message is one line naming the file or value, and the cause."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the file, line or flag in front of an `InputError`'s cause."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
