"""What a function has besides its arguments: its instance, and the variables that it captures."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ._captures import Captures, contents
from ._errors import Invalid
from ._identity import may_identify, suggested_path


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
        self._captures = Captures(getattr(function, "__func__", function), parameters)
        cells = self._captures.cells
        self._owner = "self" if inspect.ismethod(function) else self.receiver
        roots = {*cells, self._owner}
        #: Those that have a role, such as `customer` or `self.customer.id`.
        self.paths = {it for names in roles.values() for it in names if _root(it) in roots}
        self._check_roles(roles)
        named = self.paths | {_root(it) for it in roles["key"]}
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
            if self._may_identify(name, values.get(name)):
                raise self._refusal(name, values[name])
        return {path: _read(values, path) for path in self.paths}

    def _may_identify(self, name: str, value: object) -> bool:
        if self._captures.is_tally(name, value):
            return False
        # The customer may be anywhere in an owner, even in which subclass it is.
        return name == self._owner or may_identify(value, self._captures.followed)

    def _refusal(self, name: str, value: object) -> Invalid:
        path, skip = suggested_path(name, value), f'write `skip="{name}"`'
        fix = f"Add {path} to `key`. If it is a client, or the key is unique without it, {skip}"
        if self._is_once:
            fix = f"Unless it is a client, pass {path} as an argument. Then {skip}"
        return Invalid(
            f"`{self._function.__name__}` uses `{name}` ({type(value).__qualname__}), which its key "
            f"lacks, so nothing ran: calls that differ only in that would replay each other. {fix}"
        )

    def _values(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        values = contents(self._cells)
        if inspect.ismethod(self._function):
            values["self"] = self._function.__self__
        elif self.receiver:
            values[self.receiver] = arguments[self.receiver]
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
