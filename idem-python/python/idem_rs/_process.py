"""Carries ledgers across a fork, and their last writes across an exit."""

import atexit
import logging
import os
import sys
import threading

from . import _native

log = logging.getLogger("idem")

#: Held while a ledger is opened, which a fork must not cut in two.
opening = threading.Lock()


def flush_all() -> None:
    for warning in _native.flush_all():
        log.warning("%s", warning)


def reopen(inherited: _native.Ledger) -> _native.Ledger:
    # Before 3.12, a worker of `multiprocessing` ends without calling `atexit`'s functions.
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, flush_all, exitpriority=0)
    return inherited.reopen()


def _before_fork() -> None:
    opening.acquire()
    _native.before_fork()


def _after_fork(is_child: bool) -> None:
    _native.after_fork(is_child)
    opening.release()


atexit.register(flush_all)
if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
