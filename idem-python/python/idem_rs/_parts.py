"""Guards each of several effects inside a tool."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, TypeVar

from typing_extensions import Unpack

from . import _native
from ._call import Call
from ._effect import Effect
from ._options import PartOptions, UndoOptions, declaration

T = TypeVar("T")


class Compensation(Generic[T]):
    """The part that takes another back, if their tool fails for good. `undo` gets that one's value."""

    def __init__(
        self, label: str, undo: Callable[[T], Any], **options: Unpack[UndoOptions]
    ) -> None:
        self._tool = _native.Tool(declaration(options, UndoOptions.__optional_keys__, name=label))
        self._undo, self._options = undo, options

    def _of(self, value: T) -> Effect:
        return Effect(lambda _: self._undo(value), self._options)


def part(
    label: str,
    effect: Callable[[], T],
    *,
    compensate: Compensation[T] | None = None,
    **options: Unpack[PartOptions],
) -> T:
    """Runs `effect` with a record and a provider key of its own.

    When a `resumable` tool runs again, its finished parts replay. Each label can succeed once in a run.
    """
    value: T = _start(label, effect, compensate, options).wait()
    return value


async def apart(
    label: str,
    effect: Callable[[], Awaitable[T]],
    *,
    compensate: Compensation[T] | None = None,
    **options: Unpack[PartOptions],
) -> T:
    """The async form of `part`."""
    value: T = await _start(label, effect, compensate, options).wait_async()
    return value


def _start(
    label: str,
    effect: Callable[[], Any],
    undo: Compensation[Any] | None,
    options: Mapping[str, Any],
) -> Call:
    tool = _native.Tool(declaration(options, PartOptions.__optional_keys__, name=label))
    functions = {name: options[name] for name in ("before", "verify") if options.get(name)}
    own = Effect(lambda _: effect(), options, **functions)
    return Call(tool, own, {}, undo=(undo._tool, undo._of) if undo else None)
