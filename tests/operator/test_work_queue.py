import asyncio

from jitney_operator.work_queue import WorkQueue


async def test_changes_during_a_reconcile_cause_one_more_and_a_stuck_model_delays_no_other():
    calls, release = asyncio.Queue(), asyncio.Event()

    def reconciler_for(key):
        async def reconcile(changed):
            calls.put_nowait(key[1])
            if key[1] == "slow":
                await release.wait()

        return reconcile

    queue = WorkQueue(reconciler_for)
    queue.wake(("ns", "slow"))
    assert await calls.get() == "slow"
    for name in ("slow", "slow", "slow", "quick"):
        queue.wake(("ns", name))
    assert await calls.get() == "quick"
    release.set()
    await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}))
    assert [calls.get_nowait() for _ in range(calls.qsize())] == ["slow"]


async def test_a_failed_reconcile_is_tried_again():
    outcomes = [TimeoutError(), None]

    async def reconcile(changed):
        if error := outcomes.pop(0):
            raise error

    WorkQueue(lambda key: reconcile).wake(("ns", "chat"))
    await asyncio.gather(*(asyncio.all_tasks() - {asyncio.current_task()}))
    assert outcomes == []
