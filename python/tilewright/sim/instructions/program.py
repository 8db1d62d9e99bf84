"""Decodes a kernel into segments: straight runs of closures that a set of lanes executes without stopping."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tilewright.sim.instructions import (
    dataflow,
    families,  # noqa: F401 (importing it registers the handlers)
)
from tilewright.sim.instructions.decoder import Decoder
from tilewright.sim.lanes import WIDTH, lanes_where
from tilewright.sim.machine.executable import Executable
from tilewright.sim.machine.scheduler import require_agreement
from tilewright.sim.machine.state import Gate, Reader, Segment, Step, Warpgroup
from tilewright.sim.ptx.layout import Symbol
from tilewright.sim.ptx.names import Frame, Names
from tilewright.sim.ptx.parser import parse
from tilewright.sim.ptx.scalars import UNSIGNED
from tilewright.sim.ptx.syntax import Function, Instruction, Module, Name, Vector
from tilewright.sim.report import SimulationError, Site, refusal

MAX_INSTRUCTIONS = 1_000_000
_MAX_CALL_DEPTH = 64
_OBJECTS_PER_COLLECTION = 200_003
_UNDEFINED = {size: np.full(WIDTH * size, 0xCD, np.uint8).view(dtype) for size, dtype in UNSIGNED.items()}
_FALSE = np.zeros(WIDTH, np.bool_)


class Program(Executable):
    """One kernel, ready to run under any launch."""

    def __init__(self, module: Module, kernel: Function) -> None:
        names = Names(module)
        parameters = [names.layout.place(variable, variable.space) for variable in kernel.parameters]
        frame = Frame(names, kernel, None)
        frame.bound = {(kernel.scope, symbol.variable.name): symbol for symbol in parameters}

        code: list[tuple[Instruction, Frame]] = []
        _inline(frame, code, 0)
        last = kernel.body[-1] if kernel.body else Instruction(kernel.line, "", (), None, kernel.scope, None)
        code.append((Instruction(last.line, "exit", (), None, kernel.scope, last.source), frame))
        sources = {source: module.describe(source) for source in {parsed.source for parsed, _ in code}}
        decoders = [Decoder(p, owner, Site(p.line, p.opcode, sources[p.source])) for p, owner in code]
        opcodes = {parsed.opcode for parsed, _ in code}
        uses_wgmma = any(opcode.startswith("wgmma") for opcode in opcodes)
        uses_tensor_memory = any(opcode.startswith("tcgen05") for opcode in opcodes)
        steps = [_decode(decoder) for decoder in decoders]
        loop_state, synchronises = dataflow.activate_polls(decoders), _reads_global_flags(decoders)
        self.segments = _segment(decoders, steps, uses_wgmma)
        names.layout.close()
        super().__init__(
            kernel,
            module.target,
            module.sm,
            names.layout,
            parameters,
            initial_registers=[_FALSE if each.is_predicate else _UNDEFINED[each.size] for each in names.registers],
            uses_tensor_memory=uses_tensor_memory,
            uses_async_proxy=uses_tensor_memory or uses_wgmma or any(".bulk" in opcode for opcode in opcodes),
            cancels_clusters=any(opcode.startswith("clusterlaunchcontrol") for opcode in opcodes),
            synchronises_clusters=synchronises,
            is_batchable=not synchronises and all(decoder.is_batchable for decoder in decoders),
            loop_state=loop_state,
        )

    def prepare_for_batches(self) -> None:
        if not self.segments[-1].dying:
            dataflow.find_last_uses(self.segments)


@lru_cache(maxsize=8)
def load(ptx: str, name: str | None) -> Program:
    with rare_collections():
        module = parse(ptx)
        return Program(module, choose_kernel(module, name))


@contextmanager
def rare_collections() -> Iterator[None]:
    """Simulating makes many objects and little garbage, and looking for it would take a sixth of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        if thresholds[0] != _OBJECTS_PER_COLLECTION:  # otherwise another thread set it, and will put it back
            gc.set_threshold(*thresholds)


def choose_kernel(module: Module, name: str | None) -> Function:
    kernels = {function.name: function for function in module.functions.values() if function.is_entry}
    if not kernels:
        raise SimulationError("the PTX defines no .entry; check that the file is complete and holds a kernel")
    if name is None and len(kernels) == 1:
        return next(iter(kernels.values()))
    if name not in kernels:
        cause = f"the PTX has {len(kernels)} kernels" if name is None else f"the PTX has no kernel named {name!r}"
        raise SimulationError(f"{cause}; choose among {', '.join(kernels)} with kernel= or --kernel")
    return kernels[name]


def _inline(frame: Frame, code: list[tuple[Instruction, Frame]], depth: int) -> None:
    """Appends a function's body to `code`, with each callee's body straight after the call."""
    for parsed in frame.function.body:
        frame.positions.append(len(code))
        code.append((parsed, frame))
        if len(code) > MAX_INSTRUCTIONS:
            raise refusal(parsed.line, f"the kernel has over {MAX_INSTRUCTIONS} instructions", "unroll it less")
        if parsed.opcode.partition(".")[0] == "call" and (callee := _callee(parsed, frame)):
            if depth == _MAX_CALL_DEPTH:
                raise refusal(parsed.line, f"{callee.function.name} is recursive", "rewrite it as a loop")
            _inline(callee, code, depth + 1)
    frame.positions.append(len(code))


def _callee(call: Instruction, caller: Frame) -> Frame | None:
    """The frame of a called function, with its parameters bound to the caller's arguments; None if it is external."""
    at = next((i for i, operand in enumerate(call.operands) if isinstance(operand, Name)), None)
    name = call.operands[at] if at is not None else None
    if at is None or not isinstance(name, Name) or name.text not in caller.names.module.functions:
        return None
    function = caller.names.module.functions[name.text]
    frame = Frame(caller.names, function, caller)
    for formals, written in ((function.results, call.operands[:at]), (function.parameters, call.operands[at + 1 :])):
        actuals = [
            item for operand in written for item in (operand.items if isinstance(operand, Vector) else [operand])
        ]
        symbols = [caller.lookup(item.text, call.scope) if isinstance(item, Name) else None for item in actuals]
        if len(symbols) != len(formals) or not all(isinstance(symbol, Symbol) for symbol in symbols):
            raise refusal(call.line, f"the call does not match {name.text}", "pass one .param variable per parameter")
        frame.bound.update({(function.scope, f.name): symbol for f, symbol in zip(formals, symbols, strict=True)})
    return frame


def _reads_global_flags(decoders: list[Decoder]) -> bool:
    """Whether it uses what a strong load or an atomic finds in global memory."""
    readers = (each for each in decoders if each.poll and each.poll.is_strong and each.space in (None, "global"))
    found = {slot for each in readers for slot in each.site.writes}
    return bool(found) and any(not found.isdisjoint(each.site.reads) for each in decoders)


def _decode(decoder: Decoder) -> Step:
    guard = decoder.parsed.guard
    if guard is None or decoder.name == "call":
        return _agreeing(decoder.decode(), decoder.agreed)
    predicate, slots, written = decoder.read_each(guard, "pred"), list(decoder.site.reads), decoder.site.writes
    step = _agreeing(decoder.decode(), list(decoder.agreed))
    if decoder.gate:
        decoder.gate = _guarded_gate(decoder.gate, decoder.read(guard, "pred"))
    decoder.falls_through, is_pure = True, decoder.is_pure

    def guarded(group: Warpgroup) -> None:
        mask = predicate(group) & group.lanes.mask
        if mask.ndim > 1:
            if is_pure:
                return group.run_masked(step, group.lanes, written, mask)
            require_agreement(group, group.lanes, slots)
            mask = mask[0]
        lanes = lanes_where(mask)
        if lanes.bits == group.lanes.bits:
            step(group)
        elif lanes.bits:
            group.run_masked(step, lanes, written)
        return None

    return guarded


def _agreeing(step: Step, slots: list[int]) -> Step:
    """Forks a batch whose clusters differ in these registers, before the step has any effect."""

    def checked(group: Warpgroup) -> None:
        if group.cluster.is_batch:
            require_agreement(group, group.lanes, slots)
        step(group)

    return checked if slots else step


def _guarded_gate(gate: Gate, predicate: Reader) -> Gate:
    return lambda group, arrived: gate(group, arrived) | arrived & ~lanes_where(predicate(group)).bits


def _segment(decoders: list[Decoder], steps: list[Step], watches_registers: bool) -> list[Segment]:
    leaders = {0}
    for position, decoder in enumerate(decoders):
        if decoder.gate:
            leaders.add(position)
        if decoder.ends_segment:
            leaders.update(decoder.targets, [position + 1])
    starts = sorted(leaders | {len(decoders)})
    spans = {start: range(start, end) for start, end in pairwise(starts)}
    successors = {
        start: [*decoders[span[-1]].targets, *[span.stop] * decoders[span[-1]].falls_through]
        for start, span in spans.items()
    }
    numbers = {start: number for number, start in enumerate(_reverse_postorder(successors))}

    segments = []
    for start in numbers:
        head = decoders[start]
        segment = Segment(head.gate, head.offer, head.agreed, next=numbers.get(spans[start].stop, 0))
        segment.successors = [numbers[successor] for successor in successors[start]]
        defined: set[int] = set()
        last = decoders[spans[start][-1]]
        last.targets[:] = [numbers[target] for target in last.targets]
        for position in spans[start]:
            decoder, site = decoders[position], decoders[position].site
            segment.steps.append(steps[position])
            segment.sites.append(site)
            for slot in site.reads + site.writes if decoder.parsed.guard else site.reads:
                if slot not in defined:
                    segment.inputs.add(slot)
            defined.update(site.writes)
            if watches_registers and not site.opcode.startswith("wgmma"):
                segment.touched.update(dict.fromkeys(site.reads + site.writes, site))
        segment.outputs = list(defined)
        segments.append(segment)
    inputs = set[int]().union(*(segment.inputs for segment in segments))
    for segment in segments:
        segment.outputs = [slot for slot in segment.outputs if slot in inputs]
    return segments


def _reverse_postorder(successors: dict[int, list[int]]) -> list[int]:
    """Orders segments so that running the lowest first brings divergent lanes back together at each join."""
    order, seen, stack = [], {0}, [(0, sorted(successors[0]))]
    while stack:
        start, remaining = stack[-1]
        if not remaining:
            order.append(start)
            stack.pop()
        elif (successor := remaining.pop()) not in seen:
            seen.add(successor)
            stack.append((successor, sorted(successors[successor])))
    return order[::-1]
