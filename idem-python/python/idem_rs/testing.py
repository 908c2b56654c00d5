"""Proves your tools under faults, against your own fakes. `docs/production.md` explains the faults.

def scenario(world):
    bank = FakeBank(world)  # it passes each request through `world.request`
    world.deliver(lambda ledger: refund(bank, "O7"))
    assert len(bank.refunds) == 1

explore(scenario)
"""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timezone
from typing import Any, TypedDict, TypeVar

from typing_extensions import Unpack

from . import _native
from ._context import Context, ambient
from ._drive import Died, Job, Unfinished, adrive, asks_nothing, describe, drive, value_of
from ._ledger import Ledger, Settings
from ._options import Span, with_spans
from ._records import Json

__all__ = ["Died", "NoReply", "World", "aexplore", "explore"]

T = TypeVar("T")


class NoReply(TimeoutError):
    """A request or its reply was lost. As on a network, the sender cannot tell which."""


class Setup(TypedDict, total=False):
    #: Those of each process's ledger.
    options: Settings
    #: The pause before each retry of `deliver`.
    retry_after: Sequence[Span]
    #: With 2, each recovery meets every fault too.
    faults_per_run: int
    #: One run, with these faults, such as `["die-after refund#1"]`.
    only: Sequence[str]


class _Work:
    """A task, and the test's own function that it may ask for any number of times."""

    def __init__(
        self, task: _native.Task, bind: Callable[[], tuple[Callable[[], Any], Context]]
    ) -> None:
        self._task, self._bind = task, bind
        self._value: Any = None
        self._error: BaseException | None = None

    def _asked(self, _: Json) -> Job:
        return Job(*self._bind(), self._returned, self._raised, (Exception, Died))

    def _returned(self, value: object) -> None:
        self._value, self._error = value, None

    def _raised(self, error: BaseException) -> str:
        self._error = error
        return describe(error)

    def wait(self) -> Any:
        return self._outcome(drive(self._task, self._asked))

    async def wait_async(self) -> Any:
        return self._outcome(await adrive(self._task, self._asked))

    def _outcome(self, ending: Json | Unfinished) -> Any:
        match ending:
            case {"end": "own"} if self._error:
                raise self._error
            case {"end": "own"}:
                return self._value
            case {"error": {"kind": "NoReply", "message": message}}:
                raise NoReply(message)
            case {"error": {"kind": "Panic", "message": str(story)}}:
                story = story.replace("`Setup::new().only(", "`only=").replace("])`", "]`")
                raise AssertionError(story.replace("World::", "world.")) from self._error
        return value_of(ending)


class World:
    """A ledger's store, its clock, and a process that can die. Its waits take no time."""

    def __init__(self, native: _native.World) -> None:
        self._native = native

    def request(self, name: str, serve: Callable[[], T]) -> T:
        """Carries a request to a fake, whose work is `serve`. A fault can strike there or back."""
        reply: T = _Work(self._native.request(name), lambda: (serve, ambient())).wait()
        return reply

    async def arequest(self, name: str, serve: Callable[[], Awaitable[T] | T]) -> T:
        reply: T = await _Work(self._native.request(name), lambda: (serve, ambient())).wait_async()
        return reply

    def deliver(self, work: Callable[[Ledger], T]) -> T:
        """Does `work` in its ledger's scope as a queue would: again after an error or a death."""
        value: T = self._delivery(work).wait()
        return value

    async def adeliver(self, work: Callable[[Ledger], Awaitable[T]]) -> T:
        value: T = await self._delivery(work).wait_async()
        return value

    def _delivery(self, work: Callable[[Ledger], Any]) -> _Work:
        task = self._native.deliver()

        def bind() -> tuple[Callable[[], Any], Context]:
            ledger = Ledger(task.ledger())
            return lambda: work(ledger), Context(task.scope(), ledger)

        return _Work(task, bind)

    def advance(self, span: Span) -> None:
        """Makes the clock jump, and does the background work that is then due."""
        value_of(drive(self._native.advance(with_spans(span)), asks_nothing))

    def take_ledger_down(self) -> None:
        self._native.set_outage(True)

    def restore_ledger(self) -> None:
        self._native.set_outage(False)

    @property
    def now(self) -> datetime:
        """The time, for a fake that forgets its keys."""
        return datetime.fromtimestamp(self._native.now() / 1000, timezone.utc)

    @property
    def ledger(self) -> Ledger:
        """The ledger of the present process. It works until that dies."""
        return Ledger(self._native.ledger())


def explore(scenario: Callable[[World], object], **setup: Unpack[Setup]) -> list[list[str]]:
    """Runs `scenario` with no fault, and then with each fault at each point. Returns each run's faults.

    The first run that raises becomes an `AssertionError` that tells its story.
    """
    return list(_exploration(scenario, setup).wait())


async def aexplore(
    scenario: Callable[[World], Awaitable[object]], **setup: Unpack[Setup]
) -> list[list[str]]:
    return list(await _exploration(scenario, setup).wait_async())


def _exploration(scenario: Callable[[World], object], setup: Setup) -> _Work:
    task = _native.World.explore(with_spans({"options": {}, **setup}))
    return _Work(task, lambda: (lambda: scenario(World(task.world())), ambient()))
