"""A lock that survives `fork`."""

import os
import threading


class ProcessLock:
    """The child of a fork gets a new one, since the thread that held the old one may not have come along."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def current(self) -> "threading.RLock":
        process = os.getpid()
        return self._by_process.get(process) or self._by_process.setdefault(process, threading.RLock())
