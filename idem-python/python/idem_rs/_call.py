"""One guarded call: the answers to the core's questions, and the value or error at its end."""

import asyncio
import itertools
import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from . import _native, _results
from ._context import Context, ambient, default_for
from ._drive import Died, Job, Unfinished, adrive, drive
from ._effect import Effect, cannot_tell
from ._errors import Error, ResultUnavailable, error_of
from ._records import Json, read_receipt
from ._run import Run

_numbers = itertools.count(1)


class Call:
    def __init__(
        self,
        tool: _native.Tool,
        effect: Effect,
        arguments: Mapping[str, str],
        needs_approval: bool = False,
        undo: tuple[_native.Tool, Callable[[Any], Effect]] | None = None,
    ) -> None:
        self._effect, self._context = effect, ambient()
        self._compensations: dict[int, Effect] = {}
        self._undo, self._number = undo and undo[1], next(_numbers) if undo else None
        request = {
            "arguments": arguments,
            "needs_approval": needs_approval,
            "compensation": self._number,
        }
        default = default_for(self._context)
        self._task = self._context.scope.call(tool, json.dumps(request), undo and undo[0], default)

    def wait(self) -> Any:
        ending = drive(self._task, self._asked)
        if isinstance(ending, Unfinished):
            self._effect.was_awaited = True
            return self._finish(ending)
        value = self._outcome(ending)
        return _ready(value) if self._effect.was_awaited else value

    async def wait_async(self) -> Any:
        try:
            # Calls that were started together all take their places before one asks the store.
            await asyncio.sleep(0)
        except BaseException:
            self._task.cancel()
            raise
        return await self._finish(None)

    async def _finish(self, unfinished: Unfinished | None) -> Any:
        return self._outcome(await adrive(self._task, self._asked, unfinished))

    def _asked(self, event: Json) -> Job:
        effect, context = self._effect, self._context
        if event["ask"] in ("run", "compensate"):
            body = Context(self._task.scope(), context.ledger, compensations=self._compensations)
            if event["ask"] == "compensate":
                return self._compensations[event["index"]].job({}, body)
            return effect.job(event["first"], body, is_body=True)
        context = context._replace(collectors=())
        if event["ask"] == "verify":
            first = Run(self._task.run())
            return Job(lambda: effect.verify(first), context, effect.found, cannot_tell)
        return Job(effect.before, context, lambda _: {"returned": {"json": "null"}}, effect.checked)

    def _outcome(self, ending: Json) -> Any:
        if ending["receipt"] and self._context.collectors:
            receipt = read_receipt(ending["receipt"])
            for collector in self._context.collectors:
                collector.append(receipt)
        value = self._value(ending)
        if self._undo and self._number and self._context.compensations is not None:
            self._context.compensations[self._number] = self._undo(value)
        return value

    def _value(self, ending: Json) -> Any:
        effect = self._effect
        if ending["end"] == "own":
            if effect.error is not None:
                raise effect.error
            return effect.value
        if ending["end"] == "value":
            try:
                value, effect.was_awaited = _results.load(ending["value"], effect.adapter)
            except Exception as cause:
                self._refuse(_unavailable(ending["receipt"]["tool"]), cause)
            return value
        if ending["end"] != "error":
            raise Died
        kept = ending["error"]["kept"]
        if kept and (rebuilt := effect.rebuilt(kept)):
            raise rebuilt
        self._refuse(error_of(ending["error"]), effect.error)

    def _refuse(self, error: Error, cause: BaseException | None) -> NoReturn:
        error.__cause__ = cause
        if map_err := self._effect.options.get("map_err"):
            raise map_err(error) from error
        raise error


def _unavailable(tool: str) -> ResultUnavailable:
    error = ResultUnavailable(
        f"`{tool}` already took effect and was not run again, but its result no longer decodes as "
        "the tool's return type; look it up at the provider"
    )
    error.notice = _native.notice_without_result()
    return error


async def _ready(value: object) -> object:
    return value
