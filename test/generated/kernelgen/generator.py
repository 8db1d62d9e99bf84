"""From a seed to a whole kernel."""

import itertools
import random
from contextlib import ExitStack, contextmanager

from kernelgen import roles, statements, tensors
from kernelgen.case import Case
from kernelgen.draft import Draft, Scalar
from kernelgen.model_values import Unspecified

TARGETS = ("sm_80", "sm_89", "sm_90a", "sm_100a", "sm_120a")
MOST_REFUSED = 0.05
_MOST_ARGUMENTS = 48


def generate(seed, target):
    """The seed's first kernel for which the language specifies one result. The compiler has no say in that."""
    for attempt in itertools.count():
        case = _write(seed, Draft(random.Random(f"{seed} {attempt}"), target))
        if "tw.store" in case.source and len(case.arguments) <= _MOST_ARGUMENTS:
            try:
                case.expected()
            except Unspecified:
                continue
            return case


def _write(seed, d):
    style = d.weighted({"values": 10, "roles": 6, "ring": 1, "gemm": 1.5, "gemm in roles": 1.5})
    is_gemm, is_recent = "gemm" in style, d.target in TARGETS[2:]
    has_cluster = is_recent and d.chance({"roles": 0.35, "gemm in roles": 0.7}.get(style, 0.1))
    cluster, pdl = d.pick(2, 2, 2, 2, 3, 4) if has_cluster else 1, is_recent and d.chance(0.05)
    warps = d.pick(*[None] * 8, 1, 1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16)
    if is_gemm:  # what the passes for speed look for is too regular to come about by chance
        d.tidiness, warps = d.pick(0.95, 1, 1), d.pick(None, 4, 8)
    ring_count = {"roles": d.pick(0, 1, 1, 1, 1, 2), "ring": 1, "gemm in roles": 1}.get(style, 0)
    rings = [roles.new_ring(d, is_gemm) for _ in range(ring_count)]
    blocks = None if d.chance(0.8 if is_gemm else 0.3) else cluster * d.pick(1, 1 + (cluster == 1))
    with ExitStack() as stack:
        can_multicast = _share_work(d, stack, blocks, cluster) and has_cluster
        stack.enter_context(statements.observed(d))
        if style == "gemm":
            statements.product_loop(d, is_plain=True)
        elif style == "gemm in roles":
            roles.plain_gemm(d, rings[0], can_multicast)
        else:
            _mixture(d, style, rings, can_multicast, can_return=bool(blocks))
    d.uses(f"target {d.target}", *["cluster"] * has_cluster, *["pdl"] * pdl)
    header = f"@tw.kernel(warps={warps}, cluster={cluster}, pdl={pdl})\ndef generated({', '.join(d.arguments)}):"
    source = "\n".join(["import tilewright as tw\n", header, *d.lines, ""])
    return Case(seed, d.target, source, d.arguments, blocks, cluster, d.features)


def _mixture(d, style, rings, can_multicast, can_return):
    statements.statements(d, d.rng.randint(2, 5) if style == "values" else d.pick(0, 0, 1))
    if style == "roles":
        with _around_roles(d):
            roles.roles(d, rings, can_multicast)
            statements.statements(d, d.pick(0, 0, 1))
    elif style == "ring":
        roles.ring_without_roles(d, rings[0], can_multicast)
    elif can_return and d.chance(0.1):
        with d.block(f"if {tensors.condition(d)}:"):
            d.line("return")
        d.uses("return")
    statements.statements(d, d.pick(0, 0, 1))


@contextmanager
def _around_roles(d):
    with ExitStack() as stack:
        if d.chance(0.1):
            stack.enter_context(d.block(f"if {tensors.condition(d, uniform=True)}:"))
            d.uses("roles under an if")
        elif d.chance(0.15):
            stack.enter_context(statements.counted_loop(d, Scalar(d.hidden(2), 2), statements.stage_count(d)))
            d.uses("roles in a loop")
        with statements.observed(d):
            statements.statements(d, d.pick(0, 0, 1))
            yield


def _share_work(d, stack, blocks, cluster):
    """Names each block's share. Gives whether the blocks of a cluster run the same number of shares."""
    per_cluster = cluster > 1 and d.chance(0.8)
    if blocks:
        d.line("own = tw.block_id(0)")
        count = blocks
    else:
        counts = d.pick((3,), (4,), (2, 2), (1, 3), (1, 2, 2)) if cluster == 1 else (3,)
        names = [d.name("i") for _ in counts]
        bounds = ", ".join(str(d.pick(n, d.hidden(n))) for n in counts)
        header = f"for {', '.join(names)} in tw.tiles({bounds}, group={d.pick(1, 2, 8)}, per_cluster={per_cluster}):"
        stack.enter_context(d.block(header))
        shares = [Scalar(name, n - 1, per_cluster) for name, n in zip(names, counts, strict=True)]
        d.scope.scalars += shares
        d.scope.trips = shares + [Scalar("tw.cluster_rank()", cluster - 1)] * per_cluster
        d.scope.kinds.add("tw.tiles")
        d.line(f"own = {d.run_number()}")
        count = d.run_number().most + 1
        d.uses("tw.tiles")
    d.owner = Scalar("own", count - 1, is_uniform=False)
    d.scope.trips = [d.owner]
    d.scope.scalars.append(d.owner)
    return bool(blocks) or per_cluster
