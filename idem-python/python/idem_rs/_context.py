"""The ambient context through which a tool with an unchanged signature finds its ledger and step.

It follows a task, as any context variable does. A thread needs `contextvars.copy_context()`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from . import _native
from ._errors import Invalid
from ._records import Receipt
from ._run import Current

if TYPE_CHECKING:
    from ._effect import Effect
    from ._ledger import Ledger


class Context(NamedTuple):
    scope: _native.Scope
    #: These two are what the child of a fork keeps of the scope.
    ledger: Ledger | None = None
    again: str | None = None
    #: Those of the parts of the tool whose body this is.
    compensations: dict[int, Effect] | None = None
    collectors: tuple[list[Receipt], ...] = ()
    #: The context to go back to, for `with step:`.
    outer: Context | None = None

    def on(self, ledger: Ledger) -> Context:
        return self._replace(scope=self.scope.on(ledger._native), ledger=ledger)


variable: ContextVar[Context] = ContextVar("idem")
_default: Ledger | None = None


def ambient() -> Context:
    context = variable.get(None)
    if context is None:
        return Context(_native.Scope())
    if not context.scope.is_inherited():
        return context
    scope = _native.Scope() if context.again is None else _native.Scope().again(context.again)
    afresh = context._replace(scope=scope)
    return afresh.on(context.ledger) if context.ledger else afresh


@contextmanager
def using(context: Context) -> Iterator[None]:
    token = variable.set(context)
    try:
        yield
    finally:
        variable.reset(token)


def default_for(context: Context) -> _native.Ledger | None:
    return _default._native if _default and not context.ledger else None


def init(ledger: Ledger) -> None:
    """Makes `ledger` the default for calls outside any scope. It can be set once in a process."""
    global _default
    if _default not in (None, ledger):
        raise Invalid(
            "another default ledger is already set; call `init` once, "
            "and use `ledger.scope()` for any other ledger"
        )
    _default = ledger


def current() -> Current:
    """The call whose body is running. Send its `provider_key` to the provider."""
    return Current(ambient().scope.current())


def again(label: str) -> AbstractContextManager[None]:
    """The host's explicit "do it again": each business key in the block runs anew, once for `label`.

    Take the label from what asked for the repeat, so that a retry of the repeat replays.
    """
    context = ambient()
    return using(context._replace(scope=context.scope.again(label), again=label))


@contextmanager
def receipts() -> Iterator[list[Receipt]]:
    """Gathers the receipts of the block's calls, which say whether a value is a replay, and how old."""
    context, gathered = ambient(), list[Receipt]()
    with using(context._replace(collectors=(*context.collectors, gathered))):
        yield gathered
