"""Turns and steps: what tells a retry from a real repeat."""

from __future__ import annotations

import json
from collections.abc import Awaitable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeVar

from typing_extensions import Self

from . import _native
from ._context import Context, ambient, using, variable
from ._records import Receipt, read_receipt

if TYPE_CHECKING:
    from ._ledger import Ledger

T = TypeVar("T")


class Turn:
    """One attempt at a turn. It starts having seen nothing, so its calls meet earlier attempts'."""

    def __init__(self, native: _native.Turn, ledger: Ledger) -> None:
        self._native, self._ledger = native, ledger

    def step(self) -> Step:
        """The calls of one model response. If the last step was not acknowledged, this is its retry."""
        return Step(self._native.step(), self._ledger)

    def checkpoint(self) -> str:
        """What has been acknowledged, as text for `Ledger.resume`."""
        return self._native.checkpoint()

    def release(self, key: str) -> None:
        """Stops the record `key` from holding this attempt's calls, as `replan="block"` needs."""
        self._native.release(key)


class Step:
    """The tool calls of one model response. `with step:` makes calls in it, under no call id."""

    def __init__(self, native: _native.Step, ledger: Ledger) -> None:
        self._native, self._ledger = native, ledger

    def _context(self, call_id: str) -> Context:
        outer = ambient()
        scope = outer.scope.in_step(self._native, call_id)
        return outer._replace(scope=scope, ledger=self._ledger, outer=outer)

    def __enter__(self) -> Self:
        variable.set(self._context(""))
        return self

    def __exit__(self, *_: object) -> None:
        variable.set(variable.get().outer or ambient())

    def call(self, call_id: str) -> AbstractContextManager[None]:
        """Makes the block the call that the model named `call_id`.

        Identical calls under different ids each run, since the model asked twice.
        """
        return using(self._context(call_id))

    async def acall(self, call_id: str, work: Awaitable[T]) -> T:
        """Awaits a coroutine as that call, for `asyncio.gather`."""
        with self.call(call_id):
            return await work

    def stamp(self, call_id: str = "") -> str | None:
        """What to store beside that call's result, in a step from `Ledger.step_after`."""
        return self._native.stamp(call_id)

    def lane(self, name: str) -> Step:
        """A step of the sub-agent or branch `name`, which must be the same on every retry."""
        return Step(self._native.lane(name), self._ledger)

    def acknowledge(self) -> None:
        """Says that the results are in the transcript: from the next step on, an identical call is new.

        Leaving a `with` block does not. Acknowledge a turn's last step too.
        """
        self._native.acknowledge()

    def discard(self, call_id: str = "") -> None:
        """Says that the model was not shown that call's result, as after a timeout of yours."""
        self._native.discard(call_id)

    def receipts(self) -> list[Receipt]:
        """The receipts of its calls, nested ones included, in the order in which they ended."""
        return [read_receipt(receipt) for receipt in json.loads(self._native.receipts())]

    @property
    def turn(self) -> Turn:
        return Turn(self._native.turn(), self._ledger)
