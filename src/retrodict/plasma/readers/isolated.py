"""Read in another process the formats whose libraries can crash or spin on damaged bytes.

The process is started afresh, since a fork of JAX's threads is unsafe, and is kept for later shots.
It ends with its input.
Arrays cross the pipe one by one, as they are stored, and only when they are asked for.
"""

import atexit
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import IO, Any, cast

from retrodict.errors import InputError
from retrodict.plasma.readers.array import Array

# The limit on one step, in processor time, which a busy machine or a slow disk does not use up.
_SECONDS, _BYTES_A_SECOND = 20.0, 5e6

_idle: deque["Reader"] = deque()
os.register_at_fork(after_in_child=_idle.clear)


class Reader:
    """A process that holds one shot's files open, for one thread."""

    def __init__(self) -> None:
        path = os.pathsep.join(map(os.fspath, filter(None, sys.path)))
        # Answers have a pipe of their own, since anything in the process may print.
        ours, theirs = os.pipe()
        self._answers = os.fdopen(ours, "rb")
        with os.fdopen(theirs, "wb"):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs],
                env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Or Ctrl-C would look like a crash.
            )
        self._sound = True

    @classmethod
    def borrowed(cls, stack: ExitStack) -> "Reader":
        """An idle reader, or else a new one, until `stack` closes."""
        try:
            while (reader := _idle.pop())._process.poll() is not None:
                reader.end()
        except IndexError:
            reader = cls()
        stack.callback(reader._release)
        return reader

    def read(self, module: str, path: Path) -> list[Array]:
        """What that module's `read` yields."""
        size = path.stat().st_size
        return [
            Array(**fields | {"load": partial(self._ask, size + unpacked, "load", index)})
            for index, unpacked, fields in self._ask(size, "open", module, path, Path.cwd())
        ]

    def end(self) -> None:
        self._answers.close()
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _release(self) -> None:
        """A library that has failed may have spoilt its memory, and is not used again."""
        if self._sound:
            with suppress(RuntimeError):
                self._ask(0, "close")
        if self._sound:
            _idle.append(self)
        else:
            self.end()

    def _ask(self, size: int, *request: object) -> Any:
        seconds, self._sound = _SECONDS + size / _BYTES_A_SECOND, False
        try:
            _send((seconds, *request), cast(IO[bytes], self._process.stdin))
            answer = pickle.load(self._answers)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            self.end()
            spun = self._process.returncode == -signal.SIGPROF
            fate = f"was still busy after {seconds:.0f} s" if spun else "crashed"
            raise RuntimeError(f"the library that reads it {fate}") from None
        if isinstance(answer, Exception):
            raise answer
        self._sound = True
        return answer


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()


class _Server:
    """The other end of a Reader's pipes."""

    def __init__(self) -> None:
        self.stack, self.seconds = ExitStack(), 0.0
        self.arrays: list[Array] = []

    def serve(self, answers: IO[bytes]) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(EOFError, BrokenPipeError):
            while True:
                self.seconds, verb, *arguments = pickle.load(sys.stdin.buffer)
                _send(self._answer(verb, arguments), answers)

    def _answer(self, verb: str, arguments: list[Any]) -> Any:
        self._allow_time()
        try:
            return getattr(self, verb)(*arguments)
        except Exception as error:
            return error if isinstance(error, InputError) else RuntimeError(str(error))

    def _allow_time(self) -> None:
        """Unhandled, this timer's signal ends the process, even inside a library's loop."""
        signal.setitimer(signal.ITIMER_PROF, self.seconds)

    def open(self, module: str, path: Path, folder: Path) -> list[tuple[int, int, dict[str, Any]]]:
        os.chdir(folder)
        listed = []
        for array in import_module(module).read(path, self.stack):
            listed.append((len(self.arrays), array.bytes, vars(array) | {"load": None}))
            self.arrays.append(array)
            self._allow_time()
        return listed

    def load(self, index: int) -> Any:
        return self.arrays[index].load()

    def close(self) -> None:
        self.arrays.clear()
        self.stack.close()


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, protocol=5)  # This protocol writes an array without a copy.
    pipe.flush()


if __name__ == "__main__":
    _Server().serve(os.fdopen(int(sys.argv[1]), "wb"))
