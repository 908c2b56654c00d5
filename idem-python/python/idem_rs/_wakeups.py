"""Lets an event loop wait for a native task, with one thread for all of them."""

import asyncio
import contextlib
import functools
import itertools
import os
import threading

from . import _native


class _Postman:
    def __init__(self) -> None:
        self.wakeups = _native.Wakeups()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        self.tokens = itertools.count()
        threading.Thread(target=self._deliver, name="idem-wakeups", daemon=True).start()

    def _deliver(self) -> None:
        while True:
            for token in self.wakeups.wait():
                if (woken := self.waiting.get(token)) is not None:
                    with contextlib.suppress(RuntimeError):  # its loop has closed
                        woken.get_loop().call_soon_threadsafe(_wake, woken)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


@functools.cache
def _postman(process: int) -> _Postman:
    return _Postman()


async def next_event(task: _native.Task) -> str:
    postman, loop = _postman(os.getpid()), asyncio.get_running_loop()
    token = next(postman.tokens)
    try:
        while True:
            woken = postman.waiting[token] = loop.create_future()
            if (event := task.poll(postman.wakeups, token)) is not None:
                return event
            await woken
    finally:
        postman.waiting.pop(token, None)
