"""RemoteCalls and WorkerPool. Hosts block on events, so no result depends on timing."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from support.sandbox import wait_until
from twinseal.errors import LookupFailedError
from twinseal.io.remote_calls import CALLS_PER_HOST, LookupPendingError, RemoteCalls
from twinseal.io.worker_pool import WorkerPool, acquire_without_slot

TIMEOUT = 30


class BlockedHost:
    def __init__(self):
        self.released, self.calls, self.error = threading.Event(), [], None

    def run_call(self):
        self.calls.append(None)
        assert self.released.wait(TIMEOUT)
        if self.error:
            raise self.error
        return "key"


@pytest.fixture
def host():
    blocked = BlockedHost()
    yield blocked
    blocked.released.set()


@pytest.fixture
def remote_calls():
    calls = RemoteCalls()
    calls.max_stalled = 4
    return calls


def count_finished_calls(futures):
    return sum(future.done() for future in futures)


def test_waiting_tasks_release_their_slots_and_only_max_stalled_keep_waiting(host, remote_calls):
    pool = WorkerPool(2, 256)
    waiting = [
        pool.submit_task(partial(remote_calls.run_call, "slow", host.run_call)) for _ in range(200)
    ]
    other = pool.submit_task(partial(remote_calls.run_call, "healthy", lambda: "other key"))
    assert other.result(TIMEOUT) == "other key"
    wait_until(lambda: count_finished_calls(waiting) == 196)
    assert len(host.calls) == CALLS_PER_HOST
    evicted = [future for future in waiting if future.done()]
    assert {type(future.exception()) for future in evicted} == {LookupPendingError}
    host.released.set()
    assert [each.result(TIMEOUT) for each in waiting if each not in evicted] == ["key"] * 4


def test_concurrent_calls_with_one_key_share_a_run(host, remote_calls):
    pool = WorkerPool(1, 8)
    futures = [
        pool.submit_task(partial(remote_calls.run_call, "slow", host.run_call, "k"))
        for _ in range(4)
    ]
    wait_until(lambda: pool.suspended_count == 4)
    host.released.set()
    assert [future.result(TIMEOUT) for future in futures] == ["key"] * 4
    assert len(host.calls) == 1


def test_newly_slow_host_evicts_longest_stalled_call(host, remote_calls):
    pool, second_host = WorkerPool(2, 16), BlockedHost()
    waiting = [
        pool.submit_task(partial(remote_calls.run_call, "silent", host.run_call)) for _ in range(5)
    ]
    wait_until(lambda: count_finished_calls(waiting) == 1)
    newer = pool.submit_task(partial(remote_calls.run_call, "slow", second_host.run_call))
    wait_until(lambda: count_finished_calls(waiting) == 2)
    second_host.released.set()
    assert newer.result(TIMEOUT) == "key"


def test_timeout_is_cached_until_host_responds(host, remote_calls):
    host.error = LookupFailedError("timed out")
    threading.Timer(0.7, host.released.set).start()
    with pytest.raises(LookupFailedError, match="timed out"):
        remote_calls.run_call("slow", host.run_call)
    probe = BlockedHost()
    with pytest.raises(LookupFailedError, match="timed out"):
        remote_calls.run_call("slow", probe.run_call)
    probe.released.set()
    wait_until(lambda: remote_calls.run_calls({1: ("slow", probe.run_call)}) == {1: "key"})


def test_run_all_returns_each_result_or_error(remote_calls):
    def look_up_host(index):
        if index == 7:
            raise LookupFailedError("refused")
        return index

    results = remote_calls.run_calls(
        {n: (f"host{n % 3}", partial(look_up_host, n)) for n in range(100)}
    )
    assert str(results.pop(7)) == "refused"
    assert results == {index: index for index in range(100) if index != 7}


def test_unexpected_error_propagates_to_caller(remote_calls):
    with pytest.raises(ZeroDivisionError):
        remote_calls.run_call("host", lambda: 1 / 0)
    assert remote_calls.run_call("host", lambda: "key") == "key"


def test_tasks_blocked_on_a_lock_release_their_slots(host, remote_calls):
    pool, lock = WorkerPool(1, 8), threading.Lock()

    def call_with_lock():
        with acquire_without_slot(lock):
            return remote_calls.run_call("slow", host.run_call)

    waiting = [pool.submit_task(call_with_lock) for _ in range(3)]
    assert pool.submit_task(lambda: "done").result(TIMEOUT) == "done"
    host.released.set()
    assert [future.result(TIMEOUT) for future in waiting] == ["key"] * 3


def test_resumed_tasks_do_not_exceed_the_slot_count(host, remote_calls):
    pool, running, counts = WorkerPool(2, 8), [], []

    def run_task():
        remote_calls.run_call("slow", host.run_call)
        running.append(None)
        with ThreadPoolExecutor(1) as executor:  # yields the interpreter to other tasks
            counts.append(executor.submit(len, running).result())
        running.pop()

    futures = [pool.submit_task(run_task) for _ in range(4)]
    wait_until(lambda: pool.suspended_count == 4)
    host.released.set()
    assert [future.result(TIMEOUT) for future in futures] == [None] * 4
    assert max(counts) <= 2
