"""The escape hatch: PTX of the author's own, on each element."""

from typing import Any

from tilewright.language import promotion, static, values
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value
from tilewright_dialect import ops, types
from tilewright_dialect.ops.assembly import MAX_PACK, MAX_VALUES


def _text(thing: object, what: str) -> str:
    if not isinstance(thing, str):
        raise error(f"{what} must be a constant string", cause=f"it is {describe(thing)}", remedy="write it in quotes")
    return thing


@builtin
def inline_asm_elementwise(
    asm: Any, constraints: Any, args: Any, dtype: Any, is_pure: Any = True, pack: Any = 1
) -> Any:
    """Runs the PTX `asm` on each element of `args`, which are broadcast. A tuple as `dtype` gives as many results.

    `$0` and on are the registers of the results, then of the arguments, and `constraints` gives their classes, as in
    `"=r,f,f"`. With `pack`, the text takes that many elements at once, in no promised order, and those narrower than 32
    bits share registers. The text may only compute from its operands, so `is_pure` changes nothing.
    """
    static.flag(is_pure, "is_pure")
    given = [values.as_value(each, "an argument of inline PTX") for each in static.sequence(args)]
    dtypes = [static.dtype(each) for each in static.sequence(dtype)]
    if not (0 < len(given) <= MAX_VALUES and 0 < len(dtypes) <= MAX_VALUES):
        raise error(
            "inline PTX has too few or too many values",
            cause=f"it has {len(given)} arguments and {len(dtypes)} results",
            remedy=f"give it from 1 to {MAX_VALUES} of each",
        )
    shape = promotion.broadcast_shapes(each.shape for each in given)
    results = ops.InlinePtx.build_all(
        [values.convert(each, each.dtype, shape).handle for each in given],
        types=[types.tile_type(shape, each) for each in dtypes],
        text=_text(asm, "the PTX"),
        constraints=_text(constraints, "the constraints"),
        pack=static.integer(pack, "pack", 1, MAX_PACK),
    )
    return tuple(map(Value.of, results)) if isinstance(dtype, tuple | list) else Value.of(results[0])
