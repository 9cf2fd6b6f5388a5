"""A progress bar on standard error, where that is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import Progress

from numafit.render.terminal.output import console


@contextmanager
def progress(what: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share that is done."""
    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(what, total=1)
        yield lambda share: bar.update(task, completed=share)
