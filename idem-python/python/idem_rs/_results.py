"""Stores a result as JSON, and gives it back with its type.

It is plain JSON if that and the function's annotation are enough, so that Rust can read it too.
Otherwise it is `{"$idem": [plain JSON, shape]}`, where a shape names what JSON has lost.
"""

import dataclasses
import functools
import json
import sys
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any
from uuid import UUID

import pydantic

from ._arguments import fields_of
from ._records import Json

Adapter = pydantic.TypeAdapter[Any]

_TAG = "$idem"
_PLAIN = {type(None), str, int, float, bool}
_LEAVES: dict[str, type] = {
    "decimal": Decimal,
    "datetime": datetime,
    "date": date,
    "time": time,
    "timedelta": timedelta,
    "uuid": UUID,
    "path": type(Path()),
    "url": pydantic.AnyUrl,
    "http_url": pydantic.HttpUrl,
}
_LISTS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_NAMES = {kind: name for name, kind in (_LEAVES | _LISTS).items()}

#: The classes of results that were stored here, since one that a function defines is in no module.
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def adapter_for(annotation: Any) -> Adapter | None:
    try:
        return None if annotation is Any else pydantic.TypeAdapter(annotation)
    except (pydantic.PydanticUserError, TypeError):
        return None


def store(value: object, adapter: Adapter | None = None, was_awaited: bool = False) -> Json:
    """A result as the native module takes it. This never raises, since the effect has happened."""
    try:
        plain, shape = _split(value)
        text = _encode(plain)
        if was_awaited:
            shape = ["awaitable", shape]
        elif not _is_tagged(plain) and _reads_back(text, adapter, (plain, shape)):
            return {"json": text}
        return {"json": _encode({_TAG: [plain, shape]})}
    except Exception as error:
        cause = error if isinstance(error, _Unstorable) else type(error).__name__
        return {"unstorable": f"{cause}; return plain data, a dataclass or a Pydantic model"}


def load(text: str, adapter: Adapter | None = None) -> tuple[Any, bool]:
    """A stored result, and whether the function that gave it had returned an awaitable."""
    plain = json.loads(text)
    if not _is_tagged(plain):
        return (validate(adapter, text) if adapter else plain), False
    plain, shape = plain[_TAG]
    was_awaited = bool(shape) and shape[0] == "awaitable"
    return _join(plain, shape[1] if was_awaited else shape), was_awaited


def needs_shape(value: object) -> bool:
    try:
        return _split(value)[1] is not None
    except Exception:
        return True


def validate(adapter: Adapter, text: str) -> Any:
    return adapter.validate_json(text, by_name=True)


class _Unstorable(TypeError):
    pass


def _is_tagged(plain: object) -> bool:
    return isinstance(plain, dict) and _TAG in plain


def _reads_back(text: str, adapter: Adapter | None, split: tuple[Any, Any]) -> bool:
    if adapter is None:
        return split[1] is None
    try:
        plain, shape = _split(validate(adapter, text))
    except Exception:
        return False
    return (plain, shape) == split and type(plain) is type(split[0])


@functools.cache
def _leaf(name: str) -> Adapter:
    return pydantic.TypeAdapter(_LEAVES[name])


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return {*map(type, value)} <= {str} and _are_plain(value.values())
    return _are_plain(value) if kind is list else kind in _PLAIN


def _are_plain(items: Collection[Any]) -> bool:
    return {*map(type, items)} <= _PLAIN or all(map(_is_plain, items))


def _split(value: Any) -> tuple[Any, Any]:
    """Plain JSON, and its shape if it needs one."""
    if _is_plain(value):
        return value, None
    kind = type(value)
    if (name := _NAMES.get(kind)) in _LEAVES:
        return _leaf(name).dump_python(value, mode="json"), [name]
    if name is not None:
        items = [_split(item) for item in value]
        shapes = {str(index): shape for index, (_, shape) in enumerate(items) if shape}
        return [plain for plain, _ in items], [name, shapes] if shapes or name != "list" else None
    if kind in (bytes, bytearray):
        return list(value), [kind.__name__]
    if kind in (dict, OrderedDict, defaultdict):
        if not all(type(key) is str for key in value):
            return _wrapped(["map"], [list(pair) for pair in value.items()])
        members = {key: _split(item) for key, item in value.items()}
        shapes = {key: shape for key, (_, shape) in members.items() if shape}
        return {key: plain for key, (plain, _) in members.items()}, (
            ["dict", shapes] if shapes else None
        )
    path = f"{kind.__module__}:{kind.__qualname__}"
    _classes[path] = kind
    if isinstance(value, Enum):
        return _wrapped(["class", path], value.value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return _wrapped(["class", path], list(value))
    if (fields := fields_of(value)) is not None:
        return _wrapped(["class", path], fields)
    raise _Unstorable(f"a {kind.__qualname__} could not be rebuilt for a replay")


def _wrapped(shape: list[str], inside: object) -> tuple[Any, Any]:
    plain, inner = _split(inside)
    return plain, [*shape, inner]


def _join(plain: Any, shape: Any) -> Any:
    match shape:
        case None:
            return plain
        case [name] if name in _LEAVES:
            return _leaf(name).validate_python(plain)
        case [name, shapes] if name in _LISTS:
            return _LISTS[name](_join(it, shapes.get(str(at))) for at, it in enumerate(plain))
        case ["dict", shapes]:
            return {key: _join(item, shapes.get(key)) for key, item in plain.items()}
        case ["map", inner]:
            return dict(_join(plain, inner))
        case ["class", path, inner]:
            return _build(_class_at(path), _join(plain, inner))
        case ["bytes" | "buffer"]:
            return bytes(plain)
        case ["bytearray"]:
            return bytearray(plain)
        case ["bigint"]:
            return int(plain)
        case ["float"]:
            return float(plain)
        case ["undefined"]:
            return None
    raise ValueError(f"it has a shape that this version does not know: {shape[0]}")


def _class_at(path: str) -> type:
    """A ledger is data, so nothing is imported on its word."""
    module, _, name = path.partition(":")
    found = _classes.get(path) or functools.reduce(
        lambda outer, inner: getattr(outer, inner, None),
        name.split("."),
        sys.modules.get("__main__" if module == "__mp_main__" else module),
    )
    if not isinstance(found, type):
        raise TypeError(f"{path} is not imported; annotate the function's return type")
    return found


def _build(kind: type[Any], inside: Any) -> Any:
    if issubclass(kind, Enum):
        return kind(inside)
    if issubclass(kind, tuple):
        return kind._make(inside)  # type: ignore[attr-defined]
    if issubclass(kind, pydantic.BaseModel):
        missing = [n for n, it in kind.model_fields.items() if it.is_required() and n not in inside]
        if not missing:
            return kind.model_construct(**inside)
    elif not (missing := [it.name for it in dataclasses.fields(kind) if it.name not in inside]):
        # Not its constructor: `__post_init__` has had its say, and may change a field again.
        built = object.__new__(kind)
        for name, value in inside.items():
            object.__setattr__(built, name, value)
        return built
    raise LookupError(f"{kind.__qualname__} has gained the field `{missing[0]}`")
