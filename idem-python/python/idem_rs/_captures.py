"""The variables that a tool, its decorators and its helpers take from around them."""

import contextlib
import dis
import inspect
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

#: The methods by which a list or a set collects.
ADDERS = ("add", "append", "extend")
_INSTALLED = tuple(sysconfig.get_path(it) for it in ("stdlib", "purelib", "platlib"))


class Captures:
    def __init__(self, function: Any, parameters: Collection[str]) -> None:
        self.cells = dict[str, CellType]()
        self._incremented, self._read = set[str](), set[str]()
        self._parameters, self._tool = parameters, inspect.unwrap(function)
        #: The functions whose own captures are among these.
        self.followed = list[FunctionType]()
        self._follow(function)

    def is_tally(self, name: str, value: object) -> bool:
        """Whether it is a counter, or a list or a set of which the code reads only the length."""
        if type(value) is int:
            return name in self._incremented
        return type(value) in (list, set) and name not in self._read

    def _follow(self, function: Any) -> None:
        if (inner := getattr(function, "__wrapped__", None)) is not None:
            self._follow(inner)
        if type(function) is not FunctionType or function in self.followed:
            return
        if function is not self._tool and not self._is_users(function):
            return
        self.followed.append(function)
        code = function.__code__
        own = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        # The compiler makes this one, for `super()`.
        own.pop("__class__", None)
        if function is not self._tool and "<" in function.__qualname__:
            own |= {name: CellType(it) for name, it in _defaults(function).items()}
        for name, cell in own.items():
            is_taken = name in self._parameters or self.cells.get(name, cell) is not cell
            alias = f"{name}_in_{function.__name__.strip('<>')}" if is_taken else name
            while self.cells.setdefault(alias, cell) is not cell:
                alias += "_"
            self._note_uses(code, name, alias)
        for value in contents(own).values():
            if type(value) is FunctionType:
                self._follow(value)

    def _is_users(self, function: FunctionType) -> bool:
        package = _package(function)
        is_installed = function.__code__.co_filename.startswith(_INSTALLED)
        return package == _package(self._tool) or not (is_installed or package == __package__)

    def _note_uses(self, code: CodeType, name: str, alias: str) -> None:
        if name not in code.co_freevars:
            # A default.
            self._read.add(alias)
        steps = list(_instructions(code, name))
        for before, one, after in zip([steps[0], *steps], steps, steps[1:], strict=False):
            if one.argval != name:
                continue
            is_increment = before.argrepr == "+=" or before.opname == "INPLACE_ADD"
            if one.opname == "STORE_DEREF" and is_increment:
                self._incremented.add(alias)
            is_tallied = (before.opname, before.argval) == ("LOAD_GLOBAL", "len") or (
                after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in ADDERS
            )
            if one.opname == "LOAD_DEREF" and not is_tallied:
                self._read.add(alias)


def contents(cells: Mapping[str, CellType]) -> dict[str, Any]:
    values = dict[str, Any]()
    for name, cell in cells.items():
        # A cell is empty until its variable is assigned.
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _package(function: Any) -> str:
    # Not `__module__`, which a wrapper copies from what it wraps.
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


def _defaults(function: FunctionType) -> dict[str, Any]:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    last_first = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
    return dict(last_first) | (function.__kwdefaults__ or {})


def _instructions(code: CodeType, captured: str) -> Iterator[dis.Instruction]:
    """Those of `code`, and of the functions inside it that share the variable."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and captured in inner.co_freevars:
            yield from _instructions(inner, captured)
