"""An estimate of the registers that a role's tiles take."""

from itertools import accumulate

from tilewright_dialect import ops, types
from tilewright_dialect.definition import producer
from tilewright_dialect.structure import Branch, Role, ancestors, blocks_of, walk

REGISTER_BITS = 32


def peak_registers(role: Role) -> int:
    """The most that are in use between two ops. Repeated elements are free, and so is all that is not a tile."""
    operations = list(walk(role.body))
    positions = {operation: position for position, operation in enumerate(operations)}
    ends = dict(positions)
    for operation, position in positions.items():
        ends |= dict.fromkeys(ancestors(operation), position)
    changes = [0] * len(operations)
    for operation in operations:
        defined = [(result, ends[operation]) for result in operation.results]
        defined += [(each, positions[operation]) for block in blocks_of(operation) for each in block.arguments]
        for value, first in defined:
            if (layout := types.layout_of(value.type)) and not isinstance(producer(value), ops.Splat | ops.Broadcast):
                last = first
                for user in (use.owner.operation for use in value.uses):
                    loops = [p for p in ancestors(user) if p.name != Branch.OP_NAME and positions.get(p, -1) > first]
                    last = max(last, ends[loops[-1]] if loops else positions[user])
                count = -(-layout.register_count * types.dtype_of(value.type).bits // REGISTER_BITS)
                changes[first] += count
                changes[last] -= count
    return max(accumulate(changes), default=0)
