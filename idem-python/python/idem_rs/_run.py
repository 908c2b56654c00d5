"""What a tool, and its `verify`, can learn of the call."""

import json
from datetime import datetime, timezone
from typing import Any

from . import _native


class Run:
    """The first run under a call's provider key: the one that `verify` asks about.

    It may be another call's, so look for what it says and not for what you have captured.
    """

    def __init__(self, native: _native.Run) -> None:
        self._native = native

    @property
    def provider_key(self) -> str:
        """The idempotency key for the provider. It stays the same across crashes and doubt."""
        return self._native.provider_key()

    @property
    def arguments(self) -> dict[str, Any]:
        """Its arguments in canonical form, with `"[secret]"` for each secret one."""
        return dict(json.loads(self._native.arguments()))

    @property
    def started_at(self) -> datetime:
        milliseconds = json.loads(self._native.details())["started_at"]
        return datetime.fromtimestamp(milliseconds / 1000, timezone.utc)


class Current(Run):
    """The call whose body is running, with what its first run had."""

    @property
    def key(self) -> str:
        """The name of the call's record."""
        return str(json.loads(self._native.details())["key"])

    @property
    def is_resend(self) -> bool:
        """Whether an earlier run was made under this provider key."""
        return bool(json.loads(self._native.details())["is_resend"])
