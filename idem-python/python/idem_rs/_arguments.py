"""The JSON form of an argument. `docs/formats.md` specifies it, and keys depend on every byte."""

import dataclasses
import json
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from pathlib import PurePath
from typing import Any
from uuid import UUID

import pydantic

from . import _native
from ._errors import Invalid

#: A decimal such as 1e999999999 would take gigabytes in plain notation.
_MAX_EXPONENT = 10_000
_SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def argument_json(name: str, value: object, is_secret: bool = False) -> str:
    try:
        return _encode(_plain(value, is_secret))
    except RecursionError:
        cause = "it contains itself, or is nested too deeply"
    except (TypeError, ValueError, OverflowError, Invalid) as error:
        cause = str(error)
    raise Invalid(f"the argument `{name}` is refused, so nothing ran: {cause}")


def fields_of(value: object) -> dict[str, Any] | None:
    """The fields of a dataclass or a Pydantic model, by their Python names."""
    if isinstance(value, pydantic.BaseModel):
        return dict(value.__iter__())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _plain(value: object, is_secret: bool) -> object:
    match value:
        case None | str() | int() | float() if not isinstance(value, Enum):
            return value
        case Enum():
            return _plain(value.value, is_secret)
        case list() | tuple():
            return [_plain(item, is_secret) for item in value]
        case Mapping():
            members = {_name(key): _plain(item, is_secret) for key, item in value.items()}
            if len(members) < len(value):
                raise ValueError("two of its keys have the same text")
            return members
        case AbstractSet():
            items = (_plain(item, is_secret) for item in value)
            return sorted(items, key=lambda item: _native.canonical(_encode(item)))
        case Decimal():
            return _decimal(value)
        case datetime() if value.utcoffset() is not None:
            return _clock(value.astimezone(timezone.utc).replace(tzinfo=None)) + "Z"
        case datetime() | time():
            return _clock(value.replace(tzinfo=None)) + value.strftime("%z")
        case date():
            return value.isoformat()
        case timedelta():
            return f"PT{_decimal(Decimal(f'{value // timedelta(microseconds=1)}e-6'))}S"
        case bytes() | bytearray() | memoryview():
            return list(bytes(value))
        case UUID() | PurePath() | IPv4Address() | IPv6Address() | pydantic.AnyUrl():
            return str(value)
        case pydantic.RootModel():
            return _plain(value.root, is_secret)
    if isinstance(value, _SECRETS):
        if not is_secret:
            raise ValueError(
                "it holds a secret that would be stored; name the argument in `secret`"
            )
        return _plain(value.get_secret_value(), is_secret)
    if (fields := fields_of(value)) is not None and not _is_a_frameworks(value):
        return _plain(fields, is_secret)
    raise TypeError(
        f"a {type(value).__qualname__} has no canonical form; "
        "pass plain data, or name a client or a context in `skip`"
    )


def _is_a_frameworks(value: object) -> bool:
    """A run's context may well be a dataclass, and its changes would give each retry a new key."""
    kind = type(value)
    is_theirs = kind.__module__.startswith(("agents.", "langgraph.", "pydantic_ai."))
    return is_theirs and kind.__name__.endswith(("Context", "ContextWrapper", "Runtime"))


def _name(key: object) -> str:
    plain = _plain(key, is_secret=False)
    if isinstance(plain, str):
        return plain
    if isinstance(plain, int | float):
        return _native.canonical(_encode(plain))
    raise TypeError(f"a {type(key).__qualname__} cannot be a mapping's key")


def _decimal(value: Decimal) -> str:
    if not value.is_finite() or abs(value.adjusted()) > _MAX_EXPONENT:
        raise ValueError("a decimal must be finite, with an exponent within 10,000")
    # Not `normalize`, which rounds to the context's precision.
    text = f"{value:f}" if value else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _clock(value: datetime | time) -> str:
    text = value.isoformat()
    return text.rstrip("0") if "." in text else text
