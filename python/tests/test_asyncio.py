"""Readers and runs under asyncio, closing from any thread, and state in a checkpoint."""

import asyncio
import itertools
import random
import signal
import subprocess
import sys
import threading

import pytest
from project import files
from shop import found, found_in, orders, until

import hybrid_source


def test_async_for_gives_each_record_while_other_tasks_run(shop):
    async def main():
        async def tick():
            while True:
                events.append(None)
                await asyncio.sleep(0)

        ticking = asyncio.create_task(tick())
        async with hybrid_source.read(shop.job()) as reader:
            async for batch in reader:
                events.append(batch)
            assert reader.finished and await reader.next_batch() is None
        ticking.cancel()

    shop.history()
    events = []
    asyncio.run(main())
    assert found_in(batch for batch in events if batch is not None) == orders(300, 300)
    assert all(first is None or second is None for first, second in itertools.pairwise(events))


def test_a_position_after_any_cancel_has_exactly_the_batches_that_were_given(shop):
    async def main():
        chance, snapshot, cancels = random.Random(1), None, 0
        while True:
            with hybrid_source.read(shop.job(), restore=snapshot) as reader:
                for _ in range(40):
                    task = asyncio.create_task(reader.next_batch())
                    await asyncio.sleep(chance.choice([0, 0, 0.001, 0.02]))
                    task.cancel()
                    await asyncio.wait([task])
                    cancels += task.cancelled()
                    if not task.cancelled() and task.result() is not None:
                        batches.append(task.result())
                    snapshot = reader.snapshot()
                    if reader.finished:
                        return cancels

    shop.produce(60)
    shop.archive(0, 40, rows=2)
    batches = []
    assert asyncio.run(main()) > 10
    assert found_in(batches) == orders(60, 60)


def test_timeouts_on_a_quiet_topic_lose_nothing(shop):
    async def main():
        with hybrid_source.read({"source": [shop.live(stop="never")]}) as reader:
            for round in range(1, 6):
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(reader.next_batch(), 0.05)
                shop.produce(2)
                while sum(map(len, batches)) < 4 * round:
                    batches.append(await asyncio.wait_for(reader.next_batch(), 60))

    batches = []
    asyncio.run(main())
    assert found_in(batches) == orders(10, 10)


def test_a_flush_goes_on_when_the_wait_for_a_batch_is_cancelled(shop):
    async def flush():
        taken = held.copy()
        held.clear()
        await asyncio.sleep(0.02)
        durable.extend(taken)

    async def main():
        chance = random.Random(2)
        while True:
            held.clear()
            async with hybrid_source.read(job, flush=flush) as reader:
                for _ in range(60):
                    try:
                        batch = await asyncio.wait_for(reader.next_batch(), chance.choice([0.005, 1]))
                    except asyncio.TimeoutError:
                        continue
                    if batch is None:
                        return
                    held.append(batch)

    shop.produce(300)
    shop.archive(0, 200, rows=2)
    job, held, durable = shop.job(checkpoint={"url": shop.folder / "state", "interval": "1ms"}), [], []
    asyncio.run(main())
    assert sorted(set(found_in(durable))) == orders(300, 300)


def test_a_flush_that_its_loop_cuts_short_is_never_followed_by_a_save(shop):
    async def flush():
        raise asyncio.CancelledError

    shop.history()
    reader = hybrid_source.read(shop.job(checkpoint={"url": shop.folder / "state"}), flush=flush)
    for _ in range(2):
        with pytest.raises(hybrid_source.ConfigError, match="cancelled halfway"):
            asyncio.run(drain(reader))


def test_a_close_ends_the_wait_for_a_checkpoint(shop):
    async def main():
        for _ in range(10):
            reader = hybrid_source.read(shop.job(checkpoint={"url": shop.folder / "state"}))
            saving = asyncio.create_task(reader.checkpoint_async())
            await asyncio.sleep(0)
            reader.close()
            done, _ = await asyncio.wait([saving], timeout=30)
            assert done and isinstance(saving.exception(), hybrid_source.Error | None)

    shop.history()
    asyncio.run(main())


def test_two_tasks_cannot_wait_at_once(shop):
    async def main():
        with hybrid_source.read({"source": [shop.live(stop="never")]}) as reader:
            await asyncio.gather(reader.next_batch(), reader.next_batch())

    with pytest.raises(hybrid_source.ConfigError, match="another task"):
        asyncio.run(main())


async def drain(reader):
    async for _ in reader:
        pass


@pytest.mark.parametrize("consume", [list, lambda reader: reader.poll(), lambda reader: asyncio.run(drain(reader))])
@pytest.mark.parametrize("closer", ["thread", "signal"])
def test_a_close_from_elsewhere_ends_a_wait_with_an_error(shop, consume, closer):
    reader = hybrid_source.read({"source": [shop.live(stop="never")]})
    earlier = signal.signal(signal.SIGUSR1, lambda *_: reader.close())
    timer = threading.Timer(0.3, reader.close if closer == "thread" else lambda: signal.raise_signal(signal.SIGUSR1))
    timer.start()
    with pytest.raises(hybrid_source.ConfigError, match="closed"):
        consume(reader)
    timer.join()
    signal.signal(signal.SIGUSR1, earlier)
    assert not reader.finished


def to_files(shop, stop):
    return shop.job(stop=stop, sink=files(shop.folder / "out"), checkpoint={"url": shop.folder / "state"})


def test_a_cancelled_run_commits_what_it_has_read(shop, project):
    async def main():
        async def note(batch):
            await asyncio.sleep(0)
            seen.append(batch)
            if len(seen) == 2:
                running.cancel()
            return batch

        running = asyncio.create_task(hybrid_source.run_async(to_files(shop, "never"), transform=note))
        with pytest.raises(asyncio.CancelledError):
            await running
        assert found(project.run(files("out")).values()) == found_in(seen)
        stop = asyncio.Event()
        stop.set()
        assert not (await hybrid_source.run_async(to_files(shop, "never"), stop=stop)).finished
        assert (await hybrid_source.run_async(to_files(shop, "latest"))).finished
        with pytest.raises(hybrid_source.ConfigError):
            await hybrid_source.run_async({"source": []})

    shop.history()
    seen = []
    asyncio.run(main())
    assert found(project.run(files("out")).values()) == orders(300, 300)


def test_a_loop_that_ends_inside_a_transform_commits_that_batch(shop, project):
    async def main():
        async def slow(batch):
            inside.set()
            await asyncio.sleep(0.2)
            seen.append(batch)
            return batch

        inside = asyncio.Event()
        running = asyncio.create_task(hybrid_source.run_async(to_files(shop, "never"), transform=slow))
        await inside.wait()
        return running

    shop.history()
    seen = []
    assert asyncio.run(main()).cancelled()
    assert seen and found(project.run(files("out")).values()) == found_in(seen)


def test_a_second_cancel_reaches_a_transform_that_is_stuck(shop):
    async def main():
        async def stuck(batch):
            inside.set()
            try:
                await asyncio.Event().wait()
            finally:
                released.set()

        inside, released = asyncio.Event(), asyncio.Event()
        running = asyncio.create_task(hybrid_source.run_async(to_files(shop, "never"), transform=stuck))
        await inside.wait()
        for _ in range(2):
            running.cancel()
            await asyncio.sleep(0.01)
        await asyncio.wait_for(released.wait(), 30)
        assert running.cancelled()

    shop.history()
    asyncio.run(main())


SCRIPTS = {
    "read": "async for batch in hybrid_source.read(sys.argv[1]): show(batch)",
    "run": "await hybrid_source.run_async(sys.argv[1], transform=show)",
}


@pytest.mark.parametrize("verb", SCRIPTS)
def test_ctrl_c_ends_a_script_that_waits_on_a_quiet_topic(shop, project, verb):
    code = f"""if True:
        import asyncio, sys, hybrid_source
        def show(batch):
            print("\\n" * len(batch), end="", flush=True)
            return batch
        async def main():
            {SCRIPTS[verb]}
        asyncio.run(main())"""
    shop.history()
    command = [sys.executable, "-c", code, shop.job_file(to_files(shop, "never"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(600) == b"\n" * 600
        process.send_signal(signal.SIGINT)
        until(lambda: process.poll() is not None)
        assert process.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert verb == "read" or found(project.run(files("out")).values()) == orders(300, 300)


def test_attached_state_agrees_with_the_position_through_crashes(shop):
    shop.history()
    job, is_finished = shop.job(checkpoint={"url": shop.folder / "state"}), False
    while not is_finished:
        with hybrid_source.read(job) as reader:
            counts = reader.attached("counts", {"records": 0})
            for saves in [True, False]:
                batch = reader.poll()
                counts["records"] += 0 if batch is None else len(batch)
                reader.attach("counts", counts)
                reader.attach("raw", b"\xff")
                if saves:
                    asyncio.run(reader.checkpoint_async())
                    is_finished = reader.finished
    reader = hybrid_source.read(job)
    assert [reader.attached(name) for name in ["counts", "raw", "other"]] == [{"records": 600}, b"\xff", None]


@pytest.mark.parametrize("state", [(1, 2), {1: "a"}, {"a"}, float("nan"), object()])
def test_state_that_would_come_back_changed_is_refused(shop, state):
    with pytest.raises(TypeError, match="give bytes"):
        hybrid_source.read({"source": [shop.live()]}).attach("own", state)
