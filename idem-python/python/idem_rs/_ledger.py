"""Opening a ledger, and the handle that users hold."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TypedDict

from typing_extensions import Unpack

from . import _native as native
from . import _process
from ._context import ambient, using
from ._operator import Operations
from ._options import Span, with_spans
from ._turns import Step, Turn


class Settings(TypedDict, total=False):
    """`docs/api.md` has the defaults."""

    lease: Span
    wait: Span
    settle: Span
    retry_window: Span
    timeout: Span
    retention: Span
    worker: str
    encryption_key: str
    token: str


def open(location: str | os.PathLike[str], **settings: Unpack[Settings]) -> Ledger:
    """Opens a SQLite file, a `postgres://` database, an `https://` server, or `memory:` for tests."""
    with _process.opening:
        return Ledger(native.Ledger(location, with_spans(settings)))


class Ledger(Operations):
    """One namespace of a store. Threads can share it, and so can the child of a fork."""

    def __init__(self, handle: native.Ledger, within: tuple[Ledger, str] | None = None) -> None:
        self._handle, self._within = handle, within

    @property
    def _native(self) -> native.Ledger:
        if self._handle.is_inherited():
            if self._within:
                outer, name = self._within
                self._handle = outer._native.namespace(name)
            with _process.opening:
                if self._handle.is_inherited():
                    self._handle = _process.reopen(self._handle)
        return self._handle

    def namespace(self, name: str) -> Ledger:
        """The same store with separate keys: one namespace for each tenant or environment."""
        return Ledger(self._native.namespace(name), (self, name))

    def scope(self) -> AbstractContextManager[None]:
        """Makes the block's calls on this ledger, with no turn, which is enough for business keys."""
        return using(ambient().on(self))

    def step_after(self, conversation: str, turn: str, stamps: Iterable[str | None]) -> Step:
        """Starts a step from the stamps that a transcript has. Nothing needs acknowledging.

        Both ids must be the same on every retry, so take them from the message or the task.
        """
        listed = [stamps] if isinstance(stamps, str) else [it for it in stamps if it is not None]
        return Step(self._native.step_after(conversation, turn, listed), self)

    def turn(self, conversation: str, turn: str) -> Turn:
        """Starts an attempt at a turn, for a host that acknowledges its steps."""
        return Turn(self._native.turn(conversation, turn), self)

    def resume(self, checkpoint: str) -> Turn:
        """Continues an attempt from `Turn.checkpoint`."""
        return Turn(self._native.resume(checkpoint), self)
