"""Settings that only a process of gpuseg's own may make. The library, and ``main``, leave their host alone."""

import atexit
import gc
import os
import signal
import socket
import sys
import threading
import time
from typing import NoReturn

from gpuseg.cli import main
from gpuseg.cli.console import say
from gpuseg.core.allocator import keep_freed_memory
from gpuseg.core.atomic import discard_temporaries

_GRACE_SECONDS = 1.0


def run() -> NoReturn:
    """The ``gpuseg`` program."""
    atexit.register(gc.freeze)  # Spares the exit a slow collection of Numba's objects.
    gc.set_threshold(50_000)  # And the start, which makes them, many quick ones.
    keep_freed_memory()
    _exit_soon_after_a_signal()
    sys.exit(main())


def _exit_soon_after_a_signal() -> None:
    """Python acts on Ctrl-C only between calls of compiled code, and a clean stop waits for every thread."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())

    def watch() -> None:
        with receiver, sender:
            while (number := receiver.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
                pass
            time.sleep(_GRACE_SECONDS)
            discard_temporaries()
            say("gpuseg: stopped without waiting for the work under way")
            os._exit(128 + number)

    threading.Thread(target=watch, name="gpuseg-signals", daemon=True).start()
