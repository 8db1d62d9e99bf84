"""How each kind of parameter of the library passes through an op's schema."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

import tilewright as tw
from tilewright.ops import PermuteHandle
from tilewright.ops.core.arguments import Scaled

HANDLE_ARRAYS = ("slots", "psum_num_recv_tokens_per_expert", "num_unaligned_recv_tokens_per_expert")


def _alone(value: object) -> tuple[object, ...]:
    return (value,)


def _itself(value: object) -> object:
    return value


@dataclass(frozen=True)
class Kind:
    """`pack` turns an argument that is not None into a value for each of `types`, and `unpack` turns those back."""

    types: tuple[str, ...]
    pack: Callable[[Any], tuple[Any, ...]] = _alone
    unpack: Callable[..., Any] = _itself


def _pack_tensors(value: object) -> tuple[object, ...]:
    return ([each for each in value if each is not None] if isinstance(value, (tuple, list)) else [value],)


def _pack_handle(handle: PermuteHandle) -> tuple[object, ...]:
    return [getattr(handle, name) for name in HANDLE_ARRAYS], [handle.expert_alignment, handle.num_rows]


def _unpack_handle(arrays: list[torch.Tensor], sizes: list[int]) -> PermuteHandle:
    (slots, ends, counts), (alignment, rows) = arrays, sizes
    return PermuteHandle(slots, ends, counts, None, alignment, rows)


def torch_dtype(dtype: object) -> torch.dtype | None:
    return getattr(torch, dtype.name) if isinstance(dtype, tw.DType) else dtype


ONE_OR_TWO = Kind(("Tensor[]",), _pack_tensors, lambda tensors: tensors[0] if len(tensors) == 1 else tensors)

_INTEGERS = Kind(("SymInt[]",))
_BY_ANNOTATION: dict[object, Kind] = {
    tw.ArrayLike: Kind(("Tensor",)),
    Scaled: Kind(("Tensor[]",)),
    bool: Kind(("bool",)),
    int: Kind(("SymInt",)),
    float: Kind(("float",)),
    str: Kind(("str",)),
    None: Kind(("Scalar",)),  # only there to be refused
    Sequence[int]: _INTEGERS,
    tuple[int, int]: _INTEGERS,
    tuple[int, int, int]: _INTEGERS,
    PermuteHandle: Kind(("Tensor[]", "SymInt[]"), _pack_handle, _unpack_handle),
}
_OPTIONAL = {annotation | None: annotation for annotation in _BY_ANNOTATION if annotation is not None}  # type: ignore[operator]
_BY_NAME = {  # those whose annotations do not say enough
    "activation": Kind(("str",), lambda activation: (getattr(activation, "value", activation),)),
    "dtype": Kind(("ScalarType",), lambda dtype: (torch_dtype(dtype),)),
    "group": Kind(
        ("str",),
        lambda group: (group.group_name,),
        lambda name: distributed.distributed_c10d._resolve_process_group(name),
    ),
    "quant_config": Kind((), lambda config: ()),  # its attributes go as the keywords of their names
}


def kind_of(parameter: inspect.Parameter) -> Kind:
    annotation = tw.ArrayLike if parameter.annotation == "torch.Tensor" else parameter.annotation
    return _BY_NAME.get(parameter.name) or _BY_ANNOTATION[_OPTIONAL.get(annotation, annotation)]


def declared(parameter: inspect.Parameter, kind: Kind, is_written: bool) -> dict[str, str]:
    """The parameter's items in a schema, by their names."""
    default = parameter.default
    marks = "(a!)" * is_written + "?" * (default is None or parameter.annotation in _OPTIONAL)
    spelling = f'"{default}"' if isinstance(default, str) else list(default) if isinstance(default, tuple) else default
    suffix = "" if default is parameter.empty else f"={spelling}"
    names = parameter.name, f"{parameter.name}_sizes"
    return {name: f"{type_}{marks} {name}{suffix}" for name, type_ in zip(names, kind.types, strict=False)}
