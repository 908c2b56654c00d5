"""What every adapter does around a framework's tool call."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ._context import ambient, default_for, using
from ._errors import Error, ResultUnavailable
from ._ledger import Ledger
from ._records import Json

#: The member of a message's metadata that holds its stamps.
MARK = "idem"


class Asked(NamedTuple):
    """A call as the model wrote it."""

    id: str
    name: str
    arguments: Mapping[str, Any] | str | None


class Told(NamedTuple):
    """What goes with a tool's result."""

    mark: Json
    notice: str | None
    #: idem did not run the call, so the notice takes the place of its error.
    refused: bool
    #: The tool has made a guarded call.
    guarded: bool


class Wiring:
    """Where an agent's calls are recorded. Each value can be a function of the framework's context."""

    def __init__(
        self,
        ledger: Ledger | Callable[[Any], Ledger] | None,
        conversation: str | Callable[[Any], str] | None,
        turn: str | Callable[[Any], str] | None,
        lane: str | None,
    ) -> None:
        self._given, self._lane = (ledger, conversation, turn), lane

    def turn(self, context: object) -> str | None:
        turn = self._given[2]
        return _text(turn(context) if callable(turn) else turn)

    def frame(
        self,
        context: object,
        call_id: str,
        calls: Iterable[Asked],
        marks: Iterable[object],
        found: tuple[object, object] = (None, None),
    ) -> "Frame":
        """`calls` are those of the response, `marks` those before it, and `found` the framework's ids."""
        given: list[Any] = [it(context) if callable(it) else it for it in self._given]
        ledger, conversation, turn = given
        request = {
            "conversation": _text(conversation),
            "turn": _text(turn),
            "found": [_text(it) for it in found],
            "lane": self._lane,
            "marks": [json.dumps(mark, default=str) for mark in marks if mark is not None],
            "calls": [
                {"id": it.id or "", "name": it.name, "arguments": _members(it.arguments)}
                for it in calls
            ],
            "call_id": call_id or "",
        }
        return Frame(json.dumps(request), ledger)


class Frame:
    def __init__(self, request: str, ledger: Ledger | None) -> None:
        outer = ambient()
        given, default = (ledger._native, None) if ledger else (None, default_for(outer))
        self._native = outer.scope.frame(request, given, default)
        scope = outer.scope.in_frame(self._native)
        self._context = outer._replace(scope=scope, ledger=ledger or outer.ledger)

    def running(self) -> AbstractContextManager[None]:
        return using(self._context)

    def end(self, error: BaseException | bool) -> Told:
        """`error` is what the tool raised, or else whether the model will read its result as one."""
        if isinstance(error, ResultUnavailable):
            return self.end(False)._replace(notice=error.notice, refused=True)
        told = Told(**json.loads(self._native.end(error is not False)))
        if isinstance(error, Error) and error.notice and not told.notice:
            return told._replace(notice=error.notice, refused=True)
        return told


def _text(identifier: object) -> str | None:
    return None if identifier is None else str(identifier)


def _members(arguments: Mapping[str, Any] | str | None) -> dict[str, str]:
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        parsed = {"": arguments}
    members = parsed.items() if isinstance(parsed, Mapping) else ()
    return {ascii(name)[1:-1]: json.dumps(it, sort_keys=True, default=str) for name, it in members}
