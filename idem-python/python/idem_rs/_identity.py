"""Whether a value could say whose call it is, as a customer does."""

import inspect
import sys
from collections.abc import Collection
from decimal import Decimal
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from uuid import UUID

from ._captures import ADDERS

#: Their objects never do.
_MACHINERY = [
    "asyncio",
    "concurrent",
    "idem_rs",
    "logging",
    "multiprocessing",
    "queue",
    "thread",
    "threading",
]


def may_identify(value: object, followed: Collection[FunctionType]) -> bool:
    """Nearly anything may, since nothing tells a customer from a client.

    What the `followed` functions hold is judged apart.
    """
    # Not `isinstance`, which asks a proxy for the current user what it stands for.
    kind = type(value)
    if kind is FunctionType and isinstance(value, FunctionType):
        inner = inspect.unwrap(value)
        if type(inner) is not FunctionType:
            return may_identify(inner, followed)
        return bool(inner.__closure__) and inner not in followed
    if kind is BuiltinFunctionType and isinstance(value, BuiltinFunctionType):
        return value.__name__ not in ADDERS and may_identify(value.__self__, followed)
    if issubclass(kind, type) and isinstance(value, type):
        return not (issubclass(value, BaseException) or _is_pythons_own(value))
    is_machinery = kind.__module__.partition(".")[0].lstrip("_") in _MACHINERY
    return not (is_machinery or kind in (type(None), object, ModuleType))


def _is_pythons_own(kind: type) -> bool:
    is_exported = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return is_exported and kind.__module__.partition(".")[0] in sys.stdlib_module_names


def suggested_path(name: str, value: object) -> str:
    """What of `name` could go into a key. A guess at an attribute would be copied, right or wrong."""
    if type(value) in (str, int, float, bool, tuple, list, set, Decimal, UUID):
        return f"`{name}`"
    owner = f"{name}.__self__" if type(value) is MethodType else name
    return f"each attribute or item that says whose call it is, as `{owner}.<its name>`,"
