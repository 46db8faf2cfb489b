"""Moves Python's clock ahead, for `verify`, which mounts this file as `sitecustomize.py`.

A second export a minute later would not show a model that keeps the date, or the time in a float32.
"""

from __future__ import annotations

import ctypes
import datetime
import gc
import time
from collections.abc import Callable
from typing import Any

AHEAD = 34_586_017  # Over 400 days, and no whole number of minutes, hours, days or weeks.


def _ahead(clock: Callable[[], Any], unit: int) -> Callable[[], Any]:
    return lambda: clock() + AHEAD * unit


def _from_now(convert: Callable[[float], Any]) -> Callable[..., Any]:
    return lambda seconds=None: convert(time.time() if seconds is None else seconds)


def move_the_clock() -> None:
    strftime = time.strftime
    asctime = time.asctime
    vars(time).update(
        time=_ahead(time.time, 1),
        time_ns=_ahead(time.time_ns, 10**9),
        strftime=lambda text, moment=None: strftime(text, moment or time.localtime()),
        asctime=lambda moment=None: asctime(moment or time.localtime()),
        **{name: _from_now(getattr(time, name)) for name in ("ctime", "gmtime", "localtime")},
    )
    # Extension modules such as pandas's derive from this very class, so it cannot be replaced by a subclass.
    gc.get_referents(vars(datetime.datetime))[0].update(
        now=classmethod(lambda kind, tz=None: kind.fromtimestamp(time.time(), tz)),
        utcnow=classmethod(lambda kind: kind.fromtimestamp(time.time(), datetime.UTC).replace(tzinfo=None)),
    )
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


if __name__ == "sitecustomize":
    move_the_clock()
