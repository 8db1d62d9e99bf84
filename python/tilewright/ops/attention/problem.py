"""Any call to attention as one record, and the checks of its arguments."""

import math
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import tilewright as tw
from tilewright.ops.attention.sequences import Work
from tilewright.ops.attention.variant import Functions, Shape, Tiles, Variant, padded
from tilewright.ops.core.arguments import FLOAT32, FLOATS, HALVES, INT32, Arguments, integer
from tilewright.runtime.devices import Destination
from tilewright_dialect.dtypes import DTYPES

MAX_TOKENS = 1 << 29  # so that sums of positions and windows fit 32 bits
MAX_AUX = 4
Array = tw.ArrayLike | None


class Attention(NamedTuple):
    """The fields have their arguments' names. With `is_cache`, those of `k` and `v` are `k_cache` and `v_cache`."""

    q: tw.ArrayLike
    k: tw.ArrayLike
    v: tw.ArrayLike
    learnable_sink: Array = None
    qv: Array = None
    new_k: Array = None
    new_v: Array = None
    rotary_cos: Array = None
    rotary_sin: Array = None
    cu_seqlens_q: Array = None
    cu_seqlens_k: Array = None
    lengths: Array = None  # `cache_seqlens` or `seqused_k`
    key_lengths: Array = None
    cache_batch_idx: Array = None
    cache_leftpad: Array = None
    block_table: Array = None
    alibi_slopes: Array = None
    q_descale: Array = None
    k_descale: Array = None
    v_descale: Array = None
    key_lists: Array = None  # of a BlockMask
    query_lists: Array = None
    aux_tensors: Sequence[tw.ArrayLike] = ()
    is_cache: bool = False
    deterministic: bool = True
    rotary_interleaved: bool = False
    length: int | None = None  # `cache_seqlens`, as one number for all
    max_seqlen_q: int | None = None
    max_seqlen_k: int | None = None
    softmax_scale: float | None = None
    softcap: float = 0.0
    left: int | None = None
    right: int | None = None
    num_splits: int = 0  # which leaves the choice to the library
    functions: Functions = Functions()


class Sizes(NamedTuple):
    batch: int
    queries: int  # the most in a sequence
    keys: int
    heads: int
    kv_heads: int


class Checked(NamedTuple):
    call: Attention  # with a scale, and a batch axis on every array that may lack one
    sizes: Sizes
    variant: Variant
    dtype: str
    where: Destination

    @property
    def scoring(self) -> tuple[object, ...]:
        """The kernels' arguments from `scale` to `key_lengths`."""
        call = self.call
        return call.softmax_scale, call.softcap or None, call.left, call.right, call.alibi_slopes, call.key_lengths

    def shape(self, held: int, streamed: int) -> Shape:
        """For a kernel that holds the queries and streams the keys, or the other way round."""
        call = self.call
        if call.left is not None and call.right is not None:
            streamed = min(streamed, call.left + call.right)
        is_ragged = any(each is not None for each in (call.cu_seqlens_q, call.lengths, call.key_lists))
        is_even = call.key_lists is None and (call.left is None) == (call.right is None)
        return Shape(held, streamed, is_ragged, is_even)

    def work(self, tiles: Tiles, rows: int, lanes: int) -> Work:
        return Work.of(tw.cdiv(rows, tiles.held), lanes, tiles.is_even, self.where.sm_count)

    @property
    def aux(self) -> tuple[Array, ...]:
        return aux_slots(self.call.aux_tensors)


def aux_slots(tensors: Sequence[tw.ArrayLike]) -> tuple[Array, ...]:
    return (*tensors, *[None] * MAX_AUX)[:MAX_AUX]


def checked(call: Attention) -> Checked:
    given = Arguments()
    dtype = _check_operands(call, given)
    sizes, extents = _check_sequences(call, given), given.extents
    given.optional("learnable_sink", call.learnable_sink, FLOATS, ["heads"])
    slopes = call.alibi_slopes
    is_shared = getattr(slopes, "ndim", None) == 1
    given.optional("alibi_slopes", slopes, FLOAT32, ["heads"] if is_shared else ["batch", "heads"])
    descales = {name: getattr(call, name) for name in ("q_descale", "k_descale", "v_descale")}
    for name, descale in descales.items():
        given.optional(name, descale, FLOAT32, ["batch", "kv_heads"])
        if descale is not None and dtype in HALVES:
            raise TypeError(f"argument '{name}' is for FP8, and 'q' has dtype {dtype}; leave it out")
    _check_rotary(call, given, dtype, sizes)
    _check_flex(call, given, sizes)
    where = given.destination(needs_fp8=dtype not in HALVES)

    depth = extents["head_size"] + (0 if call.qv is None else extents["value_size"])
    scale = depth**-0.5 if call.softmax_scale is None else _finite("softmax_scale", call.softmax_scale)
    softcap = max(_finite("softcap", call.softcap), 0.0)
    is_plain = 1e-12 < scale <= math.log(2) and dtype in HALVES and not softcap and call.functions.score_mod is None
    widths = padded(extents["head_size"]), padded(extents["value_size"])
    variant = Variant(*widths, is_plain, call.functions, extents.get("page_size", 0))
    q, k, v = (each if each.ndim == 4 else each[None] for each in call[:3])
    slopes = slopes[None] if slopes is not None and is_shared else slopes
    call = call._replace(q=q, k=k, v=v, softmax_scale=scale, softcap=softcap, alibi_slopes=slopes)
    return Checked(call, sizes, variant, dtype, where)


def _finite(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"argument '{name}' is a {type(value).__name__}; pass a float")
    if not abs(float(value)) < 1e38:
        raise ValueError(f"argument '{name}' is {value}; pass a finite number")
    return float(value)


def _check_operands(call: Attention, given: Arguments) -> str:
    is_packed = call.cu_seqlens_q is not None
    tokens = ["total_q"] if is_packed else ["batch", "seqlen_q"]
    if call.block_table is not None:
        keys = ["pages", "page_size"]
    else:
        keys = ["total_k"] if is_packed else ["cache_batch" if call.is_cache else "batch", "seqlen_k"]
    k, v = ("k_cache", "v_cache") if call.is_cache else ("k", "v")
    dtype = given.check("q", call.q, (*HALVES, "float8_e4m3fn"), [*tokens, "heads", "head_size"]).dtype_name
    given.check(k, call.k, [dtype], [*keys, "kv_heads", "head_size"])
    given.check(v, call.v, [dtype], [*keys, "kv_heads", "value_size"])
    given.optional("qv", call.qv, [dtype], [*tokens, "heads", "value_size"])
    if (call.new_k is None) != (call.new_v is None):
        raise TypeError("one of the arguments 'k' and 'v' is None; pass both, or neither")
    given.optional("k", call.new_k, [dtype], ["batch", "seqlen_new", "kv_heads", "head_size"])
    given.optional("v", call.new_v, [dtype], ["batch", "seqlen_new", "kv_heads", "value_size"])

    extents = given.extents
    for name, axis, most in ("q", "head_size", 256), (v, "value_size", 256 if call.qv is None else 512):
        if extents[axis] % 8 or not 0 < extents[axis] <= most:
            raise ValueError(
                f"argument '{name}' has heads of {extents[axis]}; pad them to a multiple of 8, up to {most}"
            )
    if not extents["kv_heads"] or extents["heads"] % extents["kv_heads"]:
        counts = f"argument 'q' has {extents['heads']} heads and '{k}' has {extents['kv_heads']}"
        raise ValueError(f"{counts}; pass the same number of query heads for each key head")
    if extents.get("page_size") == 0:
        raise ValueError(f"argument '{k}' has pages of no keys; pass [pages, page_size, kv_heads, head_size]")
    return dtype


def _check_sequences(call: Attention, given: Arguments) -> Sizes:
    if call.cu_seqlens_q is not None:
        if not (bounds := given.check("cu_seqlens_q", call.cu_seqlens_q, INT32, ["batch + 1"]).shape[0]):
            raise ValueError("argument 'cu_seqlens_q' is empty; pass 0 and then the end of each sequence")
        given.extents["batch"] = bounds - 1
        if call.cu_seqlens_k is not None or call.block_table is None or call.lengths is None:
            given.check("cu_seqlens_k", call.cu_seqlens_k, INT32, ["batch + 1"])
    given.optional("cache_seqlens" if call.is_cache else "seqused_k", call.lengths, INT32, ["batch"])
    given.optional("key_lengths", call.key_lengths, INT32, ["batch"])
    given.optional("block_table", call.block_table, INT32, ["batch", "pages_per_sequence"])
    for name in "cache_batch_idx", "cache_leftpad":
        given.optional(name, getattr(call, name), INT32, ["batch"])
        if getattr(call, name) is not None and call.block_table is not None:
            raise ValueError(f"argument '{name}' does not apply to a paged cache; leave it out, or 'block_table'")

    extents = given.extents
    if call.cache_batch_idx is None and extents.get("cache_batch", math.inf) < extents["batch"]:
        counts = f"argument 'k_cache' has {extents['cache_batch']} sequences and 'q' has {extents['batch']}"
        raise ValueError(f"{counts}; pass a larger cache, or 'cache_batch_idx'")
    keys = call.k.shape[-3] if call.block_table is None else extents["pages_per_sequence"] * extents["page_size"]
    queries, paged = call.q.shape[-3], extents.get("pages", 0) * extents.get("page_size", 0)
    if max(queries * extents["heads"] // extents["kv_heads"], keys, paged) > MAX_TOKENS:
        raise ValueError(f"there are {queries} queries and {max(keys, paged)} keys; pass fewer than 2^29 at a time")
    if call.new_k is not None and call.lengths is None and call.length is None:
        raise TypeError("argument 'cache_seqlens' is None; pass it, to say where 'k' and 'v' go in the cache")
    if call.length is not None:
        integer("cache_seqlens", call.length, 0, keys - extents.get("seqlen_new", 0))
    if call.cu_seqlens_q is not None:
        queries = min(queries, integer("max_seqlen_q", call.max_seqlen_q, 0))
        keys = min(keys, integer("max_seqlen_k", call.max_seqlen_k, 0))
    return Sizes(extents["batch"], queries, keys, extents["heads"], extents["kv_heads"])


def _check_rotary(call: Attention, given: Arguments, dtype: str, sizes: Sizes) -> None:
    if call.rotary_cos is None and call.rotary_sin is None:
        return
    if call.new_k is None or dtype not in HALVES:
        raise ValueError("argument 'rotary_cos' is for new 16-bit keys; pass those as 'k', or rotate 'q' beforehand")
    given.check("rotary_cos", call.rotary_cos, FLOATS, ["places", "pairs"])
    places, pairs = given.check("rotary_sin", call.rotary_sin, FLOATS, ["places", "pairs"]).shape
    if places < sizes.keys or 2 * pairs > given.extents["head_size"]:
        wanted = f"at least {sizes.keys} rows, as the cache has, and at most {given.extents['head_size'] // 2} columns"
        raise ValueError(f"argument 'rotary_cos' has shape {places, pairs}; pass one with {wanted}")


def _check_flex(call: Attention, given: Arguments, sizes: Sizes) -> None:
    check_aux(call.aux_tensors, given)
    if call.key_lists is not None:
        batch, heads, _, _ = given.check("block_mask", call.key_lists, INT32).shape
        if batch not in (1, sizes.batch) or heads not in (1, sizes.heads):
            wanted = f"B={sizes.batch} or None, and H={sizes.heads} or None"
            raise ValueError(f"argument 'block_mask' was made for B={batch} and H={heads}; create it with {wanted}")


def check_aux(tensors: Sequence[tw.ArrayLike], given: Arguments) -> None:
    if len(tensors) > MAX_AUX:
        raise ValueError(f"argument 'aux_tensors' has {len(tensors)} tensors; stack some, to leave {MAX_AUX}")
    for position, tensor in enumerate(tensors):
        given.check(f"aux_tensors[{position}]", tensor, list(DTYPES))
