"""What a function has besides its arguments: its instance, and the variables that it captures."""

import contextlib
import dis
import inspect
from collections.abc import Callable, Collection, Mapping
from collections.abc import Set as AbstractSet
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from ._arguments import argument_json
from ._errors import Invalid


class Surroundings:
    def __init__(self, function: Callable[..., Any], receiver: str | None) -> None:
        """`receiver` is the parameter that takes the instance or the class, if there is one."""
        self._function, self._receiver = function, receiver
        inner = inspect.unwrap(function)
        self._code = getattr(inner, "__code__", None)
        captured = self._code.co_freevars if self._code else ()
        self._cells = dict(zip(captured, getattr(inner, "__closure__", None) or (), strict=True))

    def has(self, path: str) -> bool:
        """Whether `path`, such as `customer` or `self.customer.id`, starts at one of them."""
        instance = "self" if inspect.ismethod(self._function) else self._receiver
        return _root(path) in (*self._cells, instance)

    def read(self, path: str, arguments: Mapping[str, Any]) -> Any:
        try:
            return attrgetter(path)(SimpleNamespace(**self._values(arguments)))
        except AttributeError as error:
            raise Invalid(f"`{path}` has a role, and cannot be read: {error}") from error

    def check_named(self, paths: Collection[str], arguments: Mapping[str, Any]) -> None:
        """Two customers would share a business key that leaves out which of them it is for."""
        instructions = dis.get_instructions(self._code) if self._code else ()
        counters = {it.argval for it in instructions if it.opname == "STORE_DEREF"}
        accounted = counters | {_root(path) for path in paths}
        for name, value in self._values(arguments).items():
            if name not in accounted and _may_identify(value):
                raise Invalid(
                    f"`{self._function.__name__}` uses `{name}`, a {type(value).__qualname__} "
                    "that its business key lacks, so nothing ran: calls that differ only in that "
                    f"would replay each other. Add `{name}` or an attribute such as `{name}.id` "
                    "to `key`, or name it in `skip` if the key is unique without it"
                )

    def _values(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        values = dict[str, Any]()
        for name, cell in self._cells.items():
            # A cell is empty until its variable is assigned.
            with contextlib.suppress(ValueError):
                values[name] = cell.cell_contents
        if inspect.ismethod(self._function):
            values["self"] = self._function.__self__
        elif self._receiver:
            values[self._receiver] = arguments[self._receiver]
        return values


def _root(path: str) -> str:
    return path.partition(".")[0]


def _may_identify(value: object) -> bool:
    """Data may. A client does not, nor does a flag, or a place where things are collected."""
    if value is None or isinstance(value, bool | list | AbstractSet):
        return False
    try:
        return argument_json("", value) != "{}"
    except Invalid:
        return False
