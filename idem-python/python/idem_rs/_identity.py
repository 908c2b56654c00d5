"""Whether a value could say whose call it is, as a customer does."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType

from ._arguments import argument_json, fields_of
from ._errors import Invalid

#: Their objects never do.
_MACHINERY = [
    "asyncio",
    "concurrent",
    "idem_rs",
    "logging",
    "multiprocessing",
    "queue",
    "threading",
]


def may_identify(value: object) -> bool:
    """Data may, and so may an object that holds any. Nothing tells a customer from a client."""
    try:
        held = _attributes(value).values()
        return _is_data(value) or any(_is_data(it) or _attributes(it) for it in held)
    except Exception:
        # A proxy for the current user, outside a request.
        return True


def suggested_path(name: str, value: object) -> str:
    """What of `name` could go into a key."""
    try:
        parts = value if isinstance(value, Mapping) else _attributes(value)
        if not parts and _is_data(value):
            return f"`{name}`"
        public = [it for it, part in parts.items() if it[0] != "_" and _is_data(part)]
        return f"what identifies it, such as `{name}.{'id' if 'id' in public else public[0]}`,"
    except Exception:
        return "the attribute that identifies it"


def _is_data(value: object) -> bool:
    """A flag is not, nor is a list in which things are collected."""
    if value is None or isinstance(value, bool | list | AbstractSet):
        return False
    try:
        is_plain = fields_of(value) is None
        return is_plain and (isinstance(value, Mapping) or bool(argument_json("", value)))
    except Invalid:
        return False


def _attributes(value: object) -> dict[str, object]:
    kind = type(value)
    is_code = isinstance(value, BuiltinFunctionType | FunctionType | ModuleType | type)
    if is_code or kind.__module__.partition(".")[0] in _MACHINERY:
        return {}
    members = [it for base in kind.__mro__ for it in vars(base).items()]
    slots = [name for name, it in members if isinstance(it, MemberDescriptorType)]
    return {**getattr(value, "__dict__", {}), **{it: getattr(value, it, None) for it in slots}}
