"""Immediate Ctrl-C handling for the command line. This module does not import JAX.

Python raises KeyboardInterrupt only after native code returns, and an XLA compilation or a
scikit-learn fit can take minutes. An import or a garbage collector callback can also replace or
suppress the exception. A separate thread therefore receives the signal, runs the registered
callbacks and terminates the process.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator

EXIT_INTERRUPTED = 130
_SHOW_CURSOR = "\x1b[?25h"  # a progress bar hides the cursor
_interrupt_callbacks: list[Callable[[], None]] = []


@contextlib.contextmanager
def call_on_interrupt(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` if an exception ends the block, or a Ctrl-C under `exit_on_interrupt`.

    In the second case, the callback runs in another thread.
    """
    _interrupt_callbacks.append(callback)
    try:
        yield
    except BaseException:
        callback()
        raise
    finally:
        _interrupt_callbacks.remove(callback)


@contextlib.contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Exit with status 130 on SIGINT, unless the signal is ignored or has a custom handler."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    listener = threading.Thread(target=_wait_for_interrupt, args=[receiver], daemon=True)
    listener.start()
    previous_descriptor = signal.set_wakeup_fd(sender.fileno())
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(previous_descriptor)
        sender.shutdown(socket.SHUT_WR)
        listener.join()
        sender.close()
        receiver.close()


def _wait_for_interrupt(receiver: socket.socket) -> None:
    while signal_numbers := receiver.recv(64):
        if signal.SIGINT in signal_numbers:
            try:
                if sys.stderr.isatty():
                    print(_SHOW_CURSOR, file=sys.stderr, flush=True)
                for callback in reversed(_interrupt_callbacks.copy()):
                    callback()
                sys.stdout.flush()
            finally:
                os._exit(EXIT_INTERRUPTED)
