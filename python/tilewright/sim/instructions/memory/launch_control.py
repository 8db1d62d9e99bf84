"""`clusterlaunchcontrol`: a running cluster takes over the work of one that has not started."""

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.memory.transfers import ON_MBARRIER, Region, Transfer
from tilewright.sim.instructions.sync.mbarriers import place_of
from tilewright.sim.machine.addressing import receivers
from tilewright.sim.machine.state import Cluster, Step, Warpgroup

_RESPONSE_BYTES = 16  # opaque on hardware; here the first block's x, y and z, then whether there is one


def _cancel_another(cluster: Cluster) -> int | None:
    """Takes a cluster that has not started off the grid. It soon fails, so that other clusters get a turn."""
    if cluster.cancelled == cluster.launch.most_cancelled or not (taken := cluster.wave.take(1)):
        return None
    cluster.cancelled += 1
    return taken[0]


@instruction("clusterlaunchcontrol.try_cancel.async")
def _try_cancel(ins: Decoder) -> Step:
    ins.need_target(100)
    ins.need(ON_MBARRIER)
    ins.is_batchable = False
    ins.need("b128")
    name, multicasts, site = ins.take("shared::cta"), ins.flag("multicast::cluster::all"), ins.site
    (response, space), (signalled, _) = (ins.address(operand, name) for operand in ins.expect(2))

    def step(group: Warpgroup) -> None:
        cluster = group.cluster
        for lane in group.lanes.singles():
            offset, barrier = (
                place_of(group, site, space, int(read(group)[lane.first]), lane)[1] for read in (response, signalled)
            )
            number = _cancel_another(cluster)
            answer = np.array([0] * 4 if number is None else [*cluster.launch.block_index(number, 0), 1], np.uint32)
            blocks = receivers(group, site, lane, group.block, (1 << len(cluster.blocks)) - 1 if multicasts else None)
            deliveries = [(Region(each.shared, np.array([offset]), _RESPONSE_BYTES), each, barrier) for each in blocks]
            Transfer(group, site, lane).to_shared(None, answer.view(np.uint8).copy, deliveries)

    return step


@instruction("clusterlaunchcontrol.query_cancel")
def _query(ins: Decoder) -> Step:
    ins.need_target(100)
    ins.need("b128")
    fields = {"get_first_ctaid::x": 0, "get_first_ctaid::y": 1, "get_first_ctaid::z": 2, "is_canceled": 3}
    query = ins.need(*fields, "get_first_ctaid")
    kind = ins.need("pred" if query == "is_canceled" else "b32")
    if query in fields:

        def field(response: Array) -> Array:
            return response.view(np.uint32)[fields[query] :: 4].astype(np.bool_ if kind == "pred" else np.uint32)

        return ins.compute(field, kind, "b128")
    ins.need("v4")
    destination, source = ins.expect(2)
    read, write = ins.read_bytes(source, "b128", 1), ins.write_bytes(destination, kind, 4)
    return lambda group: write(group, read(group))
