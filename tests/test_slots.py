"""The order in which work starts."""

import asyncio
import threading
import time
from types import SimpleNamespace

from orchestrator.graph.slots import Demand, Forecast, Slots
from orchestrator.store.local import Store


def overlaps(slots, demands):
    """For each piece of work, in the order of their starts, all that was running once it had started."""
    running, seen, lock = set(), {}, threading.Lock()

    def work(name):
        with lock:
            running.add(name)
            seen[name] = set(running)
        time.sleep(0.1)
        running.remove(name)

    async def main():
        await asyncio.gather(*(slots.run(lambda name=name: work(name), each) for name, each in demands.items()))

    asyncio.run(main())
    return seen


def job(kind, label):
    return SimpleNamespace(step=SimpleNamespace(kind=kind), label=label, compiles=False)


def test_the_longest_path_starts_first_and_equal_ones_keep_their_order():
    demands = {"short": Demand(1), "long": Demand(9), "also short": Demand(1), "an image": Demand()}
    assert list(overlaps(Slots(1), demands)) == ["an image", "long", "short", "also short"]


def test_work_waits_for_memory_as_well_as_for_a_core_and_the_largest_still_runs():
    demands = {"huge": Demand(4, 20), "big": Demand(3, 7), "also big": Demand(2, 7), "small": Demand(1, 2)}
    seen = overlaps(Slots(4, memory=10), demands)
    assert (seen["huge"], seen["big"]) == ({"huge"}, {"big"})
    assert seen["also big"] | seen["small"] == {"also big", "small"}


def test_an_exports_path_includes_its_run_and_holds_for_another_revision(tmp_path):
    forecast = Forecast(Store(tmp_path))
    forecast.learn(job("export", "pr/1/slow/fp32"), 10, 500)
    forecast.learn(job("run", "pr/1/slow/fp32/arm/t1"), 90, 0)
    assert forecast.demand(job("export", "v1.5.1/slow/fp32")) == Demand(100, 500)
    for path in tmp_path.glob("hints/*"):
        path.write_text("[1, {}]")
    assert forecast.demand(job("export", "v1.5.1/slow/fp32")).memory == 0
