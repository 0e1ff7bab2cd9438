"""A process's cores, interrupts and standard streams, and the life of its children."""

import errno
import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, NamedTuple, TextIO


class ProcessMark(NamedTuple):
    """A process, by its id and its start, since ids are used again."""

    pid: int
    started: float

    @classmethod
    def own(cls) -> "ProcessMark":
        import psutil

        return cls(os.getpid(), psutil.Process().create_time())

    @property
    def is_alive(self) -> bool:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        return False


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The server's matrices are small. On busy cores, NumPy's threads wait for each other far longer than they work."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


def can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def exit_with_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it even if it is killed."""

    import psutil

    parent = os.getppid()

    def wait() -> None:
        while psutil.Process().ppid() == parent and psutil.pid_exists(parent):
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def loading_modules() -> Iterator[None]:
    """Imports make many objects that never die. Not scanning them saves a fifth of the start-up."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Put Ctrl-C off until the block ends. A child that is started in it never gets one."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def interrupts_noted() -> Iterator[threading.Event]:
    """Ctrl-C raises as usual, and also sets the event."""
    interrupted = threading.Event()

    def note(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    usual = signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is not usual:
        yield interrupted
        return
    signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, usual)


class Outlet(io.RawIOBase):
    """A way to a standard stream that never raises. It keeps the first `failure`, and drops what comes after."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream  # None if it was closed before Python started.
        self.failure: OSError | None = None

    def text(self) -> TextIO:
        """A text stream that spells out as an escape whatever its encoding lacks."""
        if self._stream is not None and not hasattr(self._stream, "buffer"):
            return self._stream  # Text in memory, or a notebook's.
        encoding = self._stream.encoding if self._stream else "utf-8"
        return io.TextIOWrapper(io.BufferedWriter(self), encoding, "backslashreplace", line_buffering=True)

    def write(self, content: Any) -> int:
        if self._stream is None or self._stream.closed:
            self.failure = OSError(errno.EBADF, "It is closed")
        elif self.failure is None:
            try:
                self._stream.flush()
                written = self._stream.buffer.write(content)
                self._stream.buffer.flush()
                return written
            except OSError as error:
                self.failure = error
                with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self.fileno())  # Or Python's last flush fails too, with exit code 120.
        return len(content)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def fileno(self) -> int:
        return super().fileno() if self._stream is None else self._stream.fileno()


@contextmanager
def steady_streams() -> Iterator[Outlet]:
    """Printing cannot fail in the block. Yields the outlet of standard output."""
    # A closed stream's number would go to the next file that is opened, and a library's messages with it.
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(number, True)
    os.close(number)
    output = Outlet(sys.stdout)
    with redirect_stdout(output.text()) as out, redirect_stderr(Outlet(sys.stderr).text()) as err:
        try:
            yield output
        finally:
            out.flush()
            err.flush()
