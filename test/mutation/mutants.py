"""Takes the synchronisation of a kernel apart, one piece at a time, and asks the verifier and the simulator."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from unittest import mock

from mlir.dialects import gpu
from workloads import WORKLOADS

import tilewright as tw
from tilewright import sim
from tilewright_dialect import ops
from tilewright_dialect.attribute_codecs import MARK
from tilewright_dialect.definition import defining_op
from tilewright_dialect.locations import line_of
from tilewright_dialect.structure import Branch, Kernel, Role, ancestors
from tilewright_dialect.targets import TARGETS
from tilewright_lowering import pipeline
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import kernel_of, tile_ops
from tilewright_lowering.interface import Options
from tilewright_lowering.sync.model.rings import ring_uses

SEEDS = (0, 1)

_FENCES = ("fence", "release", "acquire")  # the marks that stand for a step of the op that bears them

# What an attribute of any sync op may become, so that the op promises less or counts wrongly.
_WEAKER_WORDS = {"cluster": "block", "role": "warp", "global": "shared", "bulk": "bulk_read"}
_WEAKER = {
    "scope": lambda word, op: [_narrower_scope(op)],
    "order": lambda word, op: ["relaxed"] * (word != "relaxed" and _is_of_cluster_in_role(op)),
    "space": lambda word, op: [_WEAKER_WORDS.get(word)],
    "until": lambda word, op: [_WEAKER_WORDS.get(word)],
    "pending": lambda count, op: [None if op.until.startswith(("tensor", "tmem")) else count + 1],
    "putters": lambda count, op: [count - 1 or None, count + 1],
    "takers": lambda count, op: [count - 1 or None, count + 1],
}


def _is_of_cluster_in_role(barrier):
    return barrier.scope == "cluster" and Role.around(barrier.operation) is not None


def _narrower_scope(barrier):
    if barrier.order == "relaxed":
        return None
    return "role" if _is_of_cluster_in_role(barrier) else _WEAKER_WORDS.get(barrier.scope)


@dataclass(frozen=True)
class Mutant:
    """Op number `index` of the synced IR is deleted, or has one attribute changed."""

    workload: str
    target: str
    index: int
    kind: tuple  # alike for mutants that test the same rule
    label: str
    change: tuple | None = None

    def __str__(self):
        return f"{self.workload} on {self.target}: {self.label}"


@dataclass(frozen=True)
class Outcome:
    """`simulator` is "hazard", "warning", "accepted" (by the rule in `details`), "survived" or "failed"."""

    mutant: Mutant
    is_rejected: bool
    simulator: str
    details: str

    @property
    def is_caught(self):
        return self.is_rejected and self.simulator not in ("survived", "failed")


# The faults that the simulator only warns of, by a phrase of its warning.
WARNINGS = {
    "without their fences": "the tcgen05 fences are a precaution, which other compilers omit",
    "does not list as in order": "one warp's loads and stores of tensor memory are said to run in order",
    "only some warps of a warpgroup": "other compilers take one warp's wait for a wgmma to cover its warpgroup",
}


def _accepted_by(op, change, refusal):
    """The rule, if any, by which a mutant is no fault at all. It counts only if the simulator finds nothing."""
    if "no barrier follows the proxy fence" in refusal:
        return "a proxy fence may also stand on the reader's side of the barrier"
    if isinstance(op, ops.Barrier) and op.reason.startswith("after an mbarrier is initialised"):
        return "the thread that initialised an mbarrier may signal it at once, and the others meet a later barrier"
    if change == ("order", "relaxed") and "before the other blocks end" in op.reason:
        return "a relaxed barrier keeps the other blocks alive too, though the ISA does not order it after a load"
    if isinstance(op, ops.ArriveKept) and not any(view.operation.name == ops.Keep.name for view in op.operation.block):
        return "a kept slot that is not freed after its loop is freed in the next, or never needed"
    role = Role.around(op.operation)
    is_tied = role and any(isinstance(other, ops.CopyArrive) for other in tile_ops(role.body))
    if isinstance(op, ops.ProxyFence) and is_tied:
        return "the fence that takers make for a slot's cp.async copies also covers its putter's stores"
    if isinstance(op, ops.Barrier) and is_tied and "before its slot is handed over" in op.reason:
        return "each lane's arrival for its cp.async copies comes after its stores too, which the ISA does not promise"
    take = defining_op(op.operation.operands[0]) if isinstance(op, ops.MbarrierWait | ops.Arrive) else None
    if isinstance(take, ops.Take) and _feeds_a_fellow_taker(take):
        return "one taker of a slot waits for the other's MMA, so the order also follows through that ring"
    return None


def _feeds_a_fellow_taker(take):
    """Whether two roles take from its ring, and one of them also takes from the other."""
    rings = ring_uses(kernel_of(take.operation))
    takers = next({side.role.operation for side in use.takes} for use in rings if use.ring.result == take.ring)
    return any(
        {side.role.operation for side in use.puts + use.takes} <= takers
        for use in rings
        if use.ring.result != take.ring
    )


class Subject:
    """One workload, compiled for one target."""

    def __init__(self, name, target):
        self.name, self.target, self.options = name, target, Options(TARGETS[target], check_hints=True)
        workload = WORKLOADS[name]
        variants = [*workload.variants, workload.short]
        self._arguments = [workload.arguments(**variant)[0] for variant in variants]
        with tw.simulate(target), mock.patch.object(sim, "run", return_value=sim.Report()) as run:
            built = workload.compile(target)
            for arguments in self._arguments:
                (built[workload.grid] if workload.grid else built)(*arguments)
        *self._launches, short = [call.kwargs for call in run.call_args_list]
        self.ptx, self._without_maps = built.ptx, [short] if workload.short else self._launches
        self._compiled = built._program.compiled
        module = pipeline.parse(built.ir("tile"), name)
        pipeline.run_passes(module, pipeline.PIPELINES["synced"], self.options)
        self._text = module.operation.get_asm(enable_debug_info=True)

    def launches(self):
        """The real launches, then some in which one tensor, or every tensor, has no map and takes the slow path."""
        yield from self._launches
        mapped = sorted({1 << each.parameter for each in self._compiled.tensor_maps})
        for launch, unusable in product(self._without_maps, dict.fromkeys([sum(mapped), *mapped]) if mapped else ()):
            *others, usable = launch["args"]  # the last parameter has a bit for each tensor whose maps could be made
            bits = int.from_bytes(usable, "little") & ~unusable
            yield launch | {"args": [*others, bits.to_bytes(8, "little")]}

    def findings(self):
        """Those of the kernel itself. With any, a mutant's would prove nothing."""
        reports = [sim.run(self.ptx, **launch) for launch in self.launches()]
        return [str(finding) for report in reports for finding in (*report.hazards, *report.warnings)]

    def _parsed(self):
        module = pipeline.parse(self._text, self.name)
        return module, tile_ops(Kernel.all_in(module.operation)[0].body)

    def mutants(self):
        (module, operations), found, meetings = self._parsed(), [], set()
        with module.context:
            for index, op in enumerate(operations):
                if isinstance(op, ops.Rendezvous) and op.id in meetings:
                    continue
                meetings |= {op.id} if isinstance(op, ops.Rendezvous) else set()
                what = f"{op.name} #{index} at {line_of(op.operation.location)}"
                variety = next((getattr(op, name) for name in ("scope", "space", "until") if hasattr(op, name)), None)
                for change in _changes(op):
                    label = f"delete {what}" if change is None else f"{change[0]}={change[1]} on {what}"
                    found.append(
                        Mutant(self.name, self.target, index, (op.name, variety, change and change[0]), label, change)
                    )
        return found

    def _mutated(self, mutant, for_lowering):
        module, operations = self._parsed()
        op = operations[mutant.index]
        # A meeting changes in every role at once: otherwise its absence would be a mere miscount.
        alike = [
            other for other in operations if isinstance(other, ops.Rendezvous) and other.id == getattr(op, "id", None)
        ]
        with module.context:
            for each in alike or [op]:
                if mutant.change:
                    setattr(each, *mutant.change)
                    continue
                if for_lowering and isinstance(each, ops.Arrive | ops.Keep):  # lowering refuses a release without one
                    next(user for user in users(each.slot) if isinstance(user, ops.Release)).operation.erase()
                each.operation.erase()
        return module

    def refusal(self, mutant):
        """The verifier's verdict against it, if it has one."""
        try:
            pipeline.run_passes(self._mutated(mutant, False), ["tile-verify-sync"], self.options)
        except tw.CompileError as error:
            return error.summary if error.summary.startswith(("refuted", "undecided")) else ""
        return ""

    def _ptx_of(self, mutant):
        module = self._mutated(mutant, True)
        pipeline.run_passes(module, pipeline.PIPELINES["ptx"][len(pipeline.PIPELINES["synced"]) :], self.options)
        return gpu.ObjectAttr(module.body.operations[0].attributes["objects"][0]).object.decode().rstrip("\0")

    def simulate(self, mutant, refusal=""):
        """The simulator's verdict, and its first finding."""
        module, operations = self._parsed()
        with module.context:
            op = operations[mutant.index]
            rule = _accepted_by(op, mutant.change, refusal)
            is_on_slow_path = any(map(Branch.is_slow_side, [op.operation, *ancestors(op.operation)][:-2]))
        ptx, launches, warnings = self._ptx_of(mutant), list(self.launches()), []
        for seed in SEEDS:
            for launch in launches[is_on_slow_path:] + launches[:is_on_slow_path]:
                report = sim.run(ptx, **launch | {"seed": seed})
                if report.hazards:
                    return "hazard", str(report.hazards[0])
                warnings += map(str, report.warnings)
            if known := [rule for phrase, rule in WARNINGS.items() if any(phrase in each for each in warnings)]:
                return "warning", known[0]
        return ("accepted", rule) if rule else ("survived", next(iter(warnings), "no finding"))


def _changes(op):
    """None stands for deleting the op."""
    if isinstance(op, ops.Sync):
        yield None
    for field in op.attribute_fields:
        value = getattr(op, field.name)
        if field.codec is MARK and value and (isinstance(op, ops.Sync) or field.name in _FENCES):
            yield field.name, False
        elif isinstance(op, ops.Sync) and field.name in _WEAKER:
            yield from ((field.name, weaker) for weaker in _WEAKER[field.name](value, op) if weaker is not None)


subject = cache(Subject)


def judge(mutant):
    own = subject(mutant.workload, mutant.target)
    refusal = own.refusal(mutant)
    try:
        return Outcome(mutant, bool(refusal), *own.simulate(mutant, refusal))
    except Exception as error:  # a crash or a failed compile is no catch
        return Outcome(mutant, bool(refusal), "failed", f"{type(error).__name__}: {error}")
