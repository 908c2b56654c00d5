"""What a function has besides its arguments: its instance, and the variables that it captures."""

import contextlib
import dis
import inspect
from collections.abc import Callable, Collection, Mapping
from collections.abc import Set as AbstractSet
from types import BuiltinFunctionType, CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from ._arguments import argument_json, fields_of
from ._errors import Invalid

#: Their objects never say whose call it is.
_MACHINERY = (
    "asyncio",
    "concurrent",
    "idem_rs",
    "logging",
    "multiprocessing",
    "queue",
    "threading",
)


class Surroundings:
    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Collection[str],
        roles: Mapping[str, Collection[str]],
        is_once: bool,
    ) -> None:
        self._function, self._is_once = function, is_once
        #: The parameter that takes the instance or the class, if there is one.
        self.receiver = next(iter(parameters), None)
        if self.receiver not in ("self", "cls"):
            self.receiver = None
        cells, counters = _captures(getattr(function, "__func__", function))
        roots = {
            *cells.keys() - parameters,
            "self" if inspect.ismethod(function) else self.receiver,
        }
        #: Those that have a role, such as `customer` or `self.customer.id`.
        self.paths = {it for names in roles.values() for it in names if _root(it) in roots}
        self._check_roles(roles)
        named = self.paths | counters | {_root(it) for it in roles["key"]}
        self._unnamed = sorted(it for it in roots - named if it and (roles["key"] or is_once))
        read = {*self._unnamed, *map(_root, self.paths)}
        self._cells = {name: cells[name] for name in read & cells.keys()}

    def _check_roles(self, roles: Mapping[str, Collection[str]]) -> None:
        for path in sorted(self.paths):
            if path in roles["ignore"]:
                raise Invalid(
                    f"`{path}` cannot be ignored, since a re-send could not be given "
                    "its first value; name it in `skip`"
                )
            for whole in self.paths.difference(roles["skip"]):
                if path.startswith(f"{whole}."):
                    raise Invalid(
                        f"`{path}` cannot have a role of its own, since all of `{whole}` has one; "
                        f"name only the attributes of `{whole}` that count"
                    )

    def members(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The value at each of `paths`."""
        values = self._values(arguments)
        for name in self._unnamed:
            if _may_identify(value := values.get(name)):
                raise self._refusal(name, value)
        return {path: _read(values, path) for path in self.paths}

    def _refusal(self, name: str, value: object) -> Invalid:
        is_whole = _is_data(value) and not isinstance(value, Mapping)
        part = "it" if is_whole else f"what identifies it, such as `{name}.id`,"
        fix = f"Pass {part} as an argument" if self._is_once else f"Add {part} to `key`"
        return Invalid(
            f"`{self._function.__name__}` uses `{name}`, a {type(value).__qualname__} that its key "
            "lacks, so nothing ran: calls that differ only in that would replay each other. "
            f'{fix}. If it is a client, or the key is unique without it, write `skip="{name}"`'
        )

    def _values(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        values = _contents(self._cells)
        if inspect.ismethod(self._function):
            values["self"] = self._function.__self__
        elif self.receiver:
            values[self.receiver] = arguments[self.receiver]
        return values


def _captures(function: Any) -> tuple[dict[str, CellType], set[str]]:
    """What it and the helpers of its file capture, and which of those they assign to themselves."""
    cells, assigned, tool = dict[str, CellType](), set[str](), inspect.unwrap(function)
    functions = [tool] if isinstance(tool, FunctionType) else []
    for next_function in functions:
        code = next_function.__code__
        own = dict(zip(code.co_freevars, next_function.__closure__ or (), strict=True))
        cells = own | cells
        assigned |= {it.argval for it in dis.get_instructions(code) if it.opname == "STORE_DEREF"}
        functions += [
            it
            for it in _contents(own).values()
            if isinstance(it, FunctionType)
            and it.__code__.co_filename == code.co_filename
            and it not in functions
        ]
    return cells, assigned


def _contents(cells: Mapping[str, CellType]) -> dict[str, Any]:
    values = dict[str, Any]()
    for name, cell in cells.items():
        # A cell is empty until its variable is assigned.
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _root(path: str) -> str:
    return path.partition(".")[0]


def _read(value: Any, path: str) -> Any:
    for name in path.split("."):
        try:
            value = value[name] if isinstance(value, Mapping) else getattr(value, name)
        except (KeyError, AttributeError) as error:
            raise Invalid(f"`{path}` has a role, and there is no `{name}` to read") from error
    return value


def _may_identify(value: object) -> bool:
    """Data may, and so may an object that holds any. Nothing tells a customer from a client."""
    if _is_data(value):
        return True
    return any(_is_data(it) or _attributes(it) for it in _attributes(value))


def _is_data(value: object) -> bool:
    """A flag is not, nor is a list in which things are collected."""
    if (
        value is None
        or isinstance(value, bool | list | AbstractSet)
        or fields_of(value) is not None
    ):
        return False
    try:
        return isinstance(value, Mapping) or bool(argument_json("", value))
    except Invalid:
        return False


def _attributes(value: object) -> list[object]:
    kind = type(value)
    is_code = isinstance(value, BuiltinFunctionType | FunctionType | ModuleType | type)
    if is_code or _root(kind.__module__) in _MACHINERY:
        return []
    slots = [it for base in kind.__mro__ for it in vars(base).items()]
    names = [name for name, it in slots if isinstance(it, MemberDescriptorType)]
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, it, None) for it in names)]
