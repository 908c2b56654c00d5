"""Whether a value could say whose call it is, as a customer does."""

import inspect
from collections.abc import Collection, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType

from ._arguments import argument_json, fields_of
from ._captures import ADDERS
from ._errors import Invalid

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
        return not issubclass(value, BaseException)
    is_machinery = kind.__module__.partition(".")[0].lstrip("_") in _MACHINERY
    return not (is_machinery or kind in (type(None), object, ModuleType))


def suggested_path(name: str, value: object) -> str:
    """What of `name` could go into a key."""
    try:
        if _is_plain(value):
            return f"`{name}`"
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        public = [it for it, part in parts.items() if str(it)[:1].isalpha() and _is_plain(part)]
    except Exception:
        # A proxy for the current user, outside a request.
        public = []
    if not public:
        return "the attribute that identifies it"
    return f"what identifies it, such as `{name}.{'id' if 'id' in public else public[0]}`,"


def _is_plain(value: object) -> bool:
    if value is None or isinstance(value, Mapping) or fields_of(value) is not None:
        return False
    try:
        return bool(argument_json("", value))
    except Invalid:
        return False
