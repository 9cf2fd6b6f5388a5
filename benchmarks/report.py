"""How every benchmark prints its figures and its verdict."""

import sys


class Report:
    def __init__(self, title: str) -> None:
        self.missed = False
        print(f"\n{title}", flush=True)

    def at_most(self, what: str, value: float, limit: float, unit: str, detail: str = "") -> None:
        self._row(value <= limit, what, f"{value:.2f}{unit}", f"at most {limit:g}{unit}", detail)

    def at_least(self, what: str, value: float, limit: float, unit: str, detail: str = "") -> None:
        self._row(value >= limit, what, f"{value:.2f}{unit}", f"at least {limit:g}{unit}", detail)

    def note(self, text: str) -> None:
        print(f"         {text}", flush=True)

    def finish(self) -> None:
        sys.exit(1 if self.missed else 0)

    def _row(self, met: bool, what: str, figure: str, target: str, detail: str) -> None:
        self.missed |= not met
        verdict = "met" if met else "MISSED"
        print(f"  {verdict:<7}{what}: {figure} ({target})  {detail}".rstrip(), flush=True)
