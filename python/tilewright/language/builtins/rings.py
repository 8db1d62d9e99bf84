"""The explicit level: roles, and the rings through which they hand data over."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tilewright.language import static
from tilewright.language.builtins.memory import buffer_type
from tilewright.language.builtins.tensors import Tensor
from tilewright.language.trace import Region, Traced, builtin, current_line, describe, error
from tilewright_dialect import ops
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import MAX_STAGES
from tilewright_dialect.targets import MAX_WARPS


class WithOnly:
    """The subject of a `with` statement, which the compiler translates and Python cannot run."""

    def __enter__(self) -> Any:
        raise error(
            "this `with` statement is not being compiled",
            cause="it stands in a function whose source cannot be read",
            remedy="define the function in a file",
        )

    def __exit__(self, *exception: object) -> None:
        return None


@dataclass(frozen=True)
class RoleRequest(WithOnly):
    warps: int


@builtin
def role(warps: Any) -> RoleRequest:
    """`with tw.role(warps=n):` runs its body on warps of its own, at the same time as the other roles."""
    return RoleRequest(static.integer(warps, "a role's number of warps", 1, MAX_WARPS))


class Ring(Traced):
    """A queue of slots in shared memory, each with the same named buffers."""

    public = ("put", "take", "stages")

    def __init__(self, stages: int, fields: Mapping[str, tuple[object, object]]) -> None:
        super().__init__(ops.Ring.build(stages=stages))
        self.stages = stages
        self._buffers = {
            name: ops.RingBuffer.create(self.handle, type=buffer_type(*field), label=name)
            for name, field in fields.items()
        }

    def put(self) -> "SlotRequest":
        """`with ring.put() as slot:` waits for a free slot, and hands it to the takers on leaving."""
        return SlotRequest(self, ops.Put)

    def take(self) -> "SlotRequest":
        """`with ring.take() as slot:` waits for the next filled slot, and frees it on leaving."""
        return SlotRequest(self, ops.Take)

    def __repr__(self) -> str:
        return "a ring"


class Slot(Traced):
    """One stage of a ring. A kernel names its buffers as attributes or as items."""

    def __init__(self, ring: Ring, acquire: type[ops.Acquire]) -> None:
        super().__init__(acquire.build(ring.handle))
        self._line = current_line()
        self._released = False
        self._fields = {
            name: Tensor(ops.SlotBuffer.build(self.handle, buffer.result), lender=self)
            for name, buffer in ring._buffers.items()
        }

    def obstacle(self, also: Region | None = None) -> tuple[str, str] | None:
        if self._released:
            return f"its slot was released on leaving the `with` at line {self._line}", "use it inside that statement"
        if self._crosses_into_role():
            return f"its slot was acquired outside this role, at line {self._line}", "put or take inside the role"
        return super().obstacle(also)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._fields:
            raise error(
                f"the ring has no buffer {name!r}",
                cause=f"its buffers are {', '.join(self._fields)}",
                remedy="use one of those, or add it to tw.ring",
            )
        return self._fields[name]

    def __repr__(self) -> str:
        return "a ring's slot"


@dataclass(frozen=True)
class SlotRequest(WithOnly):
    ring: Ring
    acquire: type[ops.Acquire]

    @contextmanager
    def held(self) -> Iterator[Slot]:
        slot = Slot(self.ring, self.acquire)
        yield slot
        ops.Release.create(slot.handle)
        slot._released = True


@builtin
def ring(stages: Any, fields: Any) -> Ring:
    """A ring of `stages` slots. `fields` maps the name of each buffer in a slot to its `(shape, dtype)`."""
    is_table = isinstance(fields, Mapping) and all(
        isinstance(name, str) and isinstance(field, tuple | list) and len(field) == 2 for name, field in fields.items()
    )
    if not is_table or not fields:
        raise error(
            "a ring's fields must map names to (shape, dtype)",
            cause=f"they are {describe(fields)}",
            remedy="write, say, tw.ring(3, dict(x=((128, 64), tw.float16)))",
        )
    return Ring(static.integer(stages, "a ring's number of stages", 1, MAX_STAGES), fields)


def label(thing: object, name: str) -> None:
    """Gives a new ring or shared buffer the name that it is first assigned to, for messages and `explain()`."""
    if isinstance(thing, Ring | Tensor) and not thing.obstacle():
        op = defining_op(thing.handle)
        if isinstance(op, ops.Ring | ops.Shared | ops.ClusterShared) and not op.label:
            op.label = name
            for buffer in thing._buffers.values() if isinstance(thing, Ring) else ():
                buffer.label = f"{name}.{buffer.label}"
