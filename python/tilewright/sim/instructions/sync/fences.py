"""Memory fences and proxy fences."""

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.hazards import clocks
from tilewright.sim.hazards.clocks import COPY, READ
from tilewright.sim.instructions.decoder import SCOPES, Decoder, instruction
from tilewright.sim.instructions.sync.semantics import acquire_at_fence, release_at_fence, scope_named
from tilewright.sim.machine.state import Step, Warpgroup


@instruction("fence", "membar")
def _memory_fence(ins: Decoder) -> Step:
    ins.expect(0)
    order = ins.take("sc", "acq_rel", "acquire", "release")
    scope = scope_named(ins.need(*SCOPES, "gl"))
    is_sequential = order == "sc" or ins.name == "membar"
    ins.take("sync_restrict::shared::cta", "sync_restrict::shared::cluster")

    def step(group: Warpgroup) -> None:
        if order != "release":
            acquire_at_fence(group, is_sequential, scope)
        if order != "acquire":
            release_at_fence(group, is_sequential, scope)

    return step


@instruction("fence.mbarrier_init.release.cluster")
def _barrier_init_fence(ins: Decoder) -> Step:
    ins.need_target(90)
    return lambda group: group.knowledge.barrier_init_fence(group.lanes, group.cluster.tick())


@instruction("fence.proxy.async", "fence.proxy.async::generic")
def _async_proxy_fence(ins: Decoder) -> Step:
    """Marks as fenced every generic access that the thread has made or knows of."""
    ins.need_target(90)
    ins.expect(0)
    if ins.name.endswith("generic"):
        ins.need("acquire", "release")
        ins.need("cluster")
        space: str | None = ins.need_match(r"sync_restrict::(shared::\w+)", ".sync_restrict")[1]
    else:
        space = ins.take("global", "shared::cta", "shared::cluster")
    rows = []
    if space != "global":
        rows += [(clocks.FENCED_SHARED, READ), (clocks.FENCED_SHARED_COPY, COPY)]
    if space in (None, "shared::cluster"):
        rows += [(clocks.FENCED_REMOTE, READ)]
    if space in (None, "global"):
        rows += [(clocks.FENCED_GLOBAL, READ), (clocks.FENCED_GLOBAL_COPY, COPY)]

    def step(group: Warpgroup) -> None:
        own, lanes, block = group.knowledge.own, group.lanes, group.block
        own[READ] = group.cluster.tick()
        for fenced, plain in rows:
            np.copyto(own[fenced], own[plain], where=lanes.mask)

        def fence(view: Array) -> Array:
            view, columns = view.copy(), block.columns if space == "shared::cta" else slice(None)
            for fenced, plain in rows:
                np.maximum(view[fenced, columns], view[plain, columns], out=view[fenced, columns])
            if space == "shared::cta":  # to the other blocks' threads, this block's memory is remote
                for other in group.cluster.blocks:
                    if other is not block:
                        remote = view[clocks.FENCED_REMOTE, other.columns]
                        np.maximum(remote, view[READ, other.columns], out=remote)
            return view

        group.knowledge.views.update(lanes.bits, fence)

    return step


@instruction("fence.proxy.alias", "membar.proxy.alias")
def _alias_fence(ins: Decoder) -> Step:
    """No two addresses name one byte here, so there is nothing to flush."""
    ins.expect(0)
    return lambda group: None
