"""Makes one argument of those that are promised to be the same tensor, since later passes take two to be distinct."""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import Kernel
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-merge-arguments")
def merge_arguments(kernel: Kernel, options: Options) -> None:
    """Replace each argument that has `tile.same_as` by the one that it names, and drop it from the signature."""
    arguments = list(kernel.body.arguments)
    originals = {index: first for index in range(len(arguments)) if (first := _original(kernel, index)) is not None}
    if not originals:
        return
    kept = [index for index in range(len(arguments)) if index not in originals]
    attributes = kernel.operation.attributes
    attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get([arguments[index].type for index in kept], []))
    attributes["arg_attrs"] = ir.ArrayAttr.get([_named(kernel, index) for index in kept])
    for index, first in reversed(originals.items()):
        arguments[index].replace_all_uses_with(arguments[first])
        kernel.body.erase_argument(index)


def _named(kernel: Kernel, index: int) -> ir.DictAttr:
    """An argument with no name is called by its number, which is about to change."""
    given = {each.name: each.attr for each in kernel.argument_attributes(index)}
    return ir.DictAttr.get({"tile.name": ir.StringAttr.get(kernel.argument_name(index)), **given})


def _original(kernel: Kernel, index: int) -> int | None:
    arguments = list(kernel.body.arguments)
    try:
        if (first := kernel.same_as(index)) is None:
            return None
    except (TypeError, ValueError):
        first = -1
    is_alike = 0 <= first < index and arguments[first].type == arguments[index].type
    if not (is_alike and types.is_memory(arguments[index].type) and kernel.same_as(first) is None):
        raise error_at(
            kernel.operation.location,
            f"tile.same_as of argument {index} names no tensor like it",
            remedy="give the number of an earlier tensor of the same type, which has no tile.same_as itself",
        )
    return first
