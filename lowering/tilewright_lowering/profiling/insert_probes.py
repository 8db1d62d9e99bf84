"""Cuts each role into phases, and starts each with a probe."""

from dataclasses import dataclass, field

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.dtypes import INT32, INT64
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Argument, Branch, Kernel, Role, blocks_of, with_nested
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.instructions import is_fallback, is_mma
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.profiling.activities import Classifier, Kind, mmas_of, traffic_of
from tilewright_lowering.profiling.records import Phase, Probes


@kernel_pass("tile-insert-probes")
def run(kernel: Kernel, options: Options) -> None:
    """Put a `tile.probe` wherever a role turns to waiting, copying, multiplying or computing. For `tw.profile`.

    It runs on a kernel whose synchronisation is in place, and adds none. The kernel gains two arguments: the buffer
    of records, and the distance between the blocks that fill it.
    """
    insert_probes(kernel)


def insert_probes(kernel: Kernel, is_coarse: bool = False) -> Probes:
    records = _add_argument(kernel, Argument("probe records", types.global_type((None,), INT32, 0), aligned=True))
    step = _add_argument(kernel, Argument("probe step", types.scalar_type(INT64)))
    roles, phases = sorted(kernel.roles, key=lambda role: role.first_warp), list[_Draft]()
    for number, role in enumerate(roles):
        _Cutter(Classifier(role, is_coarse), number, records, phases).cut(role.body)
        with before(role.body.operations[0].operation, role.operation.location):
            ops.StartProbes.create(records, step, role=number)
        with before(terminator(role.body), role.operation.location):
            ops.EndProbes.create(records)
    warps = tuple(range(role.first_warp, role.first_warp + role.warps) for role in roles)
    return Probes(warps, tuple(draft.finished(roles[draft.role]) for draft in phases))


def _add_argument(kernel: Kernel, argument: Argument) -> ir.Value:
    body, attributes = kernel.body, kernel.operation.attributes
    earlier = [kernel.argument_attributes(index) for index in range(len(body.arguments))]
    value = body.add_argument(argument.type, kernel.operation.location)
    attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get([each.type for each in body.arguments], []))
    attributes["arg_attrs"] = ir.ArrayAttr.get([*earlier, argument.attributes()])
    return value


@dataclass
class _Draft:
    """A phase that may yet grow."""

    role: int
    kind: Kind
    major: list[Op] = field(default_factory=list)  # those of its own kind
    all: list[Op] = field(default_factory=list)
    resumes: bool = False

    def finished(self, role: Role) -> Phase:
        sources = tuple(dict.fromkeys(source_lines(op.operation.location) for op in self.major))
        mmas = tuple(mma for op in self.all for mma in mmas_of(op))
        traffic = tuple(each for op in self.all for each in traffic_of(op, role))
        return Phase(self.role, *self.kind, sources, mmas, traffic, self.resumes)


class _Cutter:
    def __init__(self, classifier: Classifier, role: int, records: ir.Value, phases: list[_Draft]) -> None:
        self._classifier, self._role, self._records, self._phases = classifier, role, records, phases

    def cut(self, block: ir.Block) -> None:
        phase: _Draft | None = None
        loading: dict[ir.Value, ir.Value] = {}  # the phase's loads, by each value that is only their conversion
        for operation in statements(block):
            inside = [op for each in with_nested(operation) if (op := as_tile_op(each)) and not is_fallback(op)]
            major = [(op, kind) for op in inside if (kind := self._classifier.kind_of(op))]
            needed = [load for value, load in loading.items() if value in list(operation.operands)]
            if needed and all(isinstance(op, ops.Conversion) for op, _ in major):
                loading |= dict.fromkeys(operation.results, needed[-1])  # a probe here would hold up the next load
                major = []
            if blocks_of(operation) and not _is_one_phase(operation, major):
                phase, loading = self._cut_inside(operation, phase), {}
                continue
            if major and (phase is None or needed or not major[0][1].continues(phase.kind)):
                phase, loading = self._begin(operation, major[0][1], needed[-1] if needed else None), {}
            if phase:
                phase.major += [op for op, kind in major if kind == phase.kind]
                phase.all += inside
            if major and major[0][1].activity == "copy" and operation.name == ops.Load.name:
                loading[operation.result] = operation.result

    def _cut_inside(self, operation: ir.Operation, phase: _Draft | None) -> _Draft | None:
        """Gives the phase that goes on afterwards.

        A branch between an MMA and its wait takes that phase up again itself, so it costs nothing when it is skipped.
        """
        resumed = phase if phase and phase.kind.activity == "mma" and operation.name == Branch.OP_NAME else None
        for block in blocks_of(operation):
            earlier = len(self._phases)
            self.cut(block)
            if resumed and len(self._phases) > earlier:
                rest = self._begin(terminator(block), resumed.kind, None)
                rest.major, rest.resumes = resumed.major, True
        return resumed

    def _begin(self, operation: ir.Operation, kind: Kind, awaited: ir.Value | None) -> _Draft:
        """A load stalls its first reader, not itself. Awaiting it here keeps that time in the load's own phase."""
        with before(operation):
            ops.Probe.create(self._records, awaited, phase=len(self._phases))
        self._phases.append(phase := _Draft(self._role, kind))
        return phase


def _is_one_phase(operation: ir.Operation, major: list[tuple[Op, Kind]]) -> bool:
    """Whether a loop or a branch can do without probes inside. Copies and MMAs need theirs in order to be counted."""
    if operation.name == Branch.OP_NAME and Branch(operation).slow_else:
        return True
    return len({kind for _, kind in major}) <= 1 and not any(
        is_mma(op) or isinstance(op, ops.Transfer) or kind.activity == "copy" for op, kind in major
    )
