"""Running work that holds the GIL in helper processes, so that a local run still uses all cores.

Each thread of the run has one helper, and talks to it over pipes. A helper ends when its pipe closes, so none
outlives a killed run. `multiprocessing` would import the user's script again, and leave its workers behind.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tokenmill.errors import DataError

T = TypeVar("T")


class Helpers:
    def __init__(self) -> None:
        self._by_thread: dict[int, subprocess.Popen[bytes]] = {}

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if threading.get_ident() not in self._by_thread:
            command, environment = (
                [sys.executable, "-P", "-m", __name__],
                os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
            helper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
            )
            self._by_thread[threading.get_ident()] = helper
        helper = self._by_thread[threading.get_ident()]
        assert helper.stdin and helper.stdout
        try:
            pickle.dump((function, arguments), helper.stdin, protocol=5)
            helper.stdin.flush()
            error, result = pickle.load(helper.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise DataError(
                f"a helper process ended with status {helper.wait()}. Is the machine out of memory?"
            ) from None
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        for helper in list(self._by_thread.values()):
            helper.kill()
            helper.wait()


def _serve() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        try:
            answer: tuple[Exception | None, Any] = None, function(*arguments)
        except Exception as error:
            answer = error, None
        answers.write(pickle.dumps(answer, protocol=5))
        answers.flush()


if __name__ == "__main__":
    _serve()
