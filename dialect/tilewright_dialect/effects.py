"""What an op does to memory. Dead-code removal and synchronisation read these, never an op's name."""

from dataclasses import dataclass
from enum import Enum


class Proxy(Enum):
    """The path by which an access reaches memory. Only a proxy fence orders a generic access before an async one."""

    GENERIC = "generic"
    ASYNC = "async"
    TENSOR = "tensor"  # tensor memory, which no other path reaches


class Completion(Enum):
    """What must be awaited before an asynchronous access is over."""

    COPY_GROUP = "copy"
    BULK_READ = "bulk_read"  # a bulk group, as far as reading its source
    BULK_GROUP = "bulk"
    MMA_GROUP = "mma"
    MBARRIER = "mbarrier"
    TENSOR_MMA = "tensor_mma"
    TMEM_LOAD = "tmem_load"
    TMEM_STORE = "tmem_store"

    @property
    def queue(self) -> "Completion":
        """The queue of commit groups that this completion is counted in."""
        return Completion.BULK_GROUP if self is Completion.BULK_READ else self


class Scope(Enum):
    """The threads among which an access keeps its place in the program's order."""

    BLOCK = "block"  # as far as barriers and rings order them
    DEVICE = "device"  # it is to a flag: a read acquires what other blocks have released, and a write releases


@dataclass(frozen=True)
class Effect:
    reads: bool = False
    writes: bool = False
    proxy: Proxy = Proxy.GENERIC
    until: Completion | None = None  # None: over when the op is
    atomic: bool = False
    scope: Scope = Scope.BLOCK

    def __str__(self) -> str:
        if not (self.reads or self.writes):
            return "not accessed"
        verb = "updated atomically" if self.atomic else "written" if self.writes else "read"
        wait = f", until a `{self.until.value}` wait" if self.until else ""
        return f"{verb} in the {self.proxy.value} proxy{wait}"


NO_ACCESS = Effect()


def reads(proxy: Proxy = Proxy.GENERIC, until: Completion | None = None) -> Effect:
    return Effect(reads=True, proxy=proxy, until=until)


def writes(proxy: Proxy = Proxy.GENERIC, until: Completion | None = None) -> Effect:
    return Effect(writes=True, proxy=proxy, until=until)


def updates(proxy: Proxy = Proxy.GENERIC, until: Completion | None = None) -> Effect:
    return Effect(reads=True, writes=True, proxy=proxy, until=until, atomic=True)
