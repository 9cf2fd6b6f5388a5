"""A program of the lab, with its log."""

import subprocess

from tests.support.programs import wait_for


class Process:
    def __init__(self, command, log, ready=lambda: True, **options):
        self.command, self.log = [str(part) for part in command], log
        self._ready, self._options = ready, options
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Start it, or start it again, without waiting for it."""
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )
        return self

    def wait_until_ready(self):
        wait_for(lambda: self._process.poll() is not None or self._ready(), 180, every=0.2)
        tail = self.log.read_text(errors="replace")[-2000:]
        assert self._process.poll() is None, f"{self.log.stem} exited; its log ends:\n{tail}"
        return self

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def terminate(self):
        self._process.terminate()
        self._process.wait(30)
