"""Threads, forks, signals and exits, each in a real process."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import idem_rs as idem
import pytest


def test_a_thread_that_waits_for_anothers_run_lets_it_finish(ledger):
    effects, barrier = [], threading.Barrier(16)
    pay = idem.idempotent(name="pay", key="order")(lambda order: effects.append(order))

    def worker(_):
        barrier.wait()
        with ledger.scope():
            for order in range(20):
                pay(order)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(worker, range(16)))
    assert sorted(effects) == list(range(20))


def test_tasks_that_wait_for_anothers_run_leave_the_loop_free(scoped):
    effects = []

    async def story():
        started, release = asyncio.Event(), asyncio.Event()

        @idem.idempotent(key="order")
        async def pay(order):
            effects.append(order)
            started.set()
            await release.wait()
            return "paid"

        calls = asyncio.gather(*(pay("O7") for _ in range(100)))
        await started.wait()
        await scoped.aflush()
        release.set()
        return await calls

    assert (asyncio.run(story()), effects) == (["paid"] * 100, ["O7"])


def test_forked_workers_share_the_ledger_with_their_busy_parent(script):
    effects = script("""
        import asyncio, multiprocessing, threading
        idem.init(idem.open("ledger.db"))

        @idem.idempotent(key="order")
        async def pay(order):
            return effect(order)

        def work(orders):
            async def all_of_them():
                assert await asyncio.gather(*map(pay, orders)) == orders
            asyncio.run(all_of_them())

        work(["warm"])
        orders = [f"O{number}" for number in range(40)]
        busy = threading.Thread(target=lambda: [work([it]) for it in orders])
        busy.start()
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=work, args=[orders]) for _ in range(6)]
        for worker in workers:
            worker.start()
        for worker in [*workers, busy]:
            worker.join()
        assert [worker.exitcode for worker in workers] == [0] * 6
    """)
    assert sorted(effects) == sorted(["warm", *(f"O{number}" for number in range(40))])


def test_a_child_that_outlives_its_parents_ledger_loses_nothing(script, tmp_path):
    program = """
        pay = idem.idempotent(name="pay", key="order")(lambda order: effect(order))
        ledger = idem.open("ledger.db")
        with ledger.scope():
            pay("parent")
        opened, closed = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            with ledger.scope():
                pay("early")
                os.write(opened[1], b".")
                os.read(closed[0], 1)
                pay("late")
            os._exit(0)
        os.read(opened[0], 1)
        ledger.flush()
        del ledger
        os.write(closed[1], b".")
        assert os.waitpid(child, 0)[1] == 0
    """
    assert script(program) == script(program) == ["parent", "early", "late"]


def test_a_tool_that_forks_is_recorded_and_its_childs_steps_are_refused(script, ledger):
    effects = script("""
        @idem.idempotent
        def render(page):
            if (child := os.fork()) == 0:
                try:
                    step.acknowledge()
                except idem.Invalid:
                    effect("refused")
                os._exit(0)
            os.waitpid(child, 0)
            return effect(page)

        with idem.open("ledger.db").turn("chat", "1").step() as step:
            render("page")
    """)
    assert effects == ["refused", "page"]
    assert [it.result for it in ledger.records().records] == ["page"]


@pytest.mark.parametrize("start", ["work()", "fork.Process(target=work).start()"])
def test_an_exit_keeps_an_acknowledgement(script, start):
    program = f"""
        import multiprocessing
        fork, ledger = multiprocessing.get_context("fork"), idem.open("ledger.db")
        tip = idem.idempotent(name="tip")(lambda cents: effect(cents))

        def work():
            with ledger.turn("chat", str(os.getpid())).step() as step:
                tip(5)
            step.acknowledge()

        {start}
    """
    script(program)
    assert script(program) == ["5", "5"]


def test_an_exit_among_busy_daemon_threads_is_clean(script, ledger):
    effects = script("""
        import asyncio, itertools, threading
        idem.init(idem.open("ledger.db"))
        orders, busy = itertools.count(), threading.Semaphore(0)
        pay = idem.idempotent(name="pay", key="order")(lambda order: order)

        @idem.idempotent(key="order")
        async def ship(order):
            return order

        def work(call):
            while True:
                call(next(orders))
                busy.release()

        for call in [pay, lambda order: asyncio.run(ship(order))] * 2:
            threading.Thread(target=work, args=[call], daemon=True).start()
        for _ in range(40):
            busy.acquire()
        effect("exiting")
    """)
    assert effects == ["exiting"]
    assert len(ledger.records(state="done").records) >= 40


def test_ctrl_c_ends_a_wait(script):
    effects = script("""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
        idem.init(idem.open("ledger.db"))
        started, over = threading.Event(), threading.Event()

        @idem.idempotent(key="order", wait="1h")
        def pay(order):
            started.set()
            over.wait()

        threading.Thread(target=pay, args=["O7"]).start()
        started.wait()
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            pay("O7")
        except KeyboardInterrupt:
            effect("interrupted")
        over.set()
    """)
    assert effects == ["interrupted"]
