"""Faults that wait in a proxy for the moments that chance would seldom hit."""

import re
import threading

from proxy import Cut

_RARE = re.compile(rb"\b(CREATE|ALTER|DROP|TRUNCATE|DELETE) [A-Z]")


def _before_commit(message):
    return not message.from_server and b"COMMIT\0" in message.body


def _after_commit(message):
    return message.is_from_server("C") and message.body == b"COMMIT\0"


MOMENTS = {"before COMMIT": _before_commit, "after COMMIT": _after_commit,
           "within COPY": lambda message: message.kind == "d"}


class Traps:
    """An edit for a Proxy. Each trap springs once, and cuts the connection."""

    def __init__(self):
        self._lock = threading.Lock()
        self._traps = []
        self._in_rare = set()

    def set(self, moment, rare, spring):
        """With `rare`, only where tables are made, swapped or cleared."""
        with self._lock:
            self._traps.append((MOMENTS[moment], rare, spring))

    def clear(self):
        with self._lock:
            self._traps.clear()

    def __call__(self, message):
        with self._lock:
            if not message.from_server and _RARE.search(message.body):
                self._in_rare.add(message.connection)
            in_rare = message.connection in self._in_rare
            if message.is_from_server("Z") and message.body == b"I":
                self._in_rare.discard(message.connection)
            for trap in self._traps:
                is_moment, rare, spring = trap
                if is_moment(message) and (in_rare or not rare):
                    self._traps.remove(trap)
                    spring()
                    raise Cut
        return [message]
