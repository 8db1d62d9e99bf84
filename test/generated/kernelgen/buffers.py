"""Statements on memory that is both written and read: shared buffers, and global tensors."""

from dataclasses import replace

from kernelgen import tensors, tiles
from kernelgen.draft import ATOMIC, INTEGERS, SMALL, UNBOUNDED, Memory, as_tuple


def _bound(dtype):
    return UNBOUNDED if dtype in INTEGERS else SMALL


def shared_memory(text, shape, dtype):
    return Memory(text, shape, dtype, is_shared=True, is_static=True, is_writable=True, bound=_bound(dtype))


def copy_into(d, buffer, inner=None, multicast=False):
    known = [
        m for m in d.scope.memories if not m.is_shared and (m.dtype, len(m.shape)) == (buffer.dtype, len(buffer.shape))
    ]
    if known and not multicast and d.chance(0.6):
        tensor = d.pick(*known)
        coords = tensors.place_in(d, tensor, buffer.shape, writes=False)
    else:
        tensor, coords = tensors.new_source(d, buffer.dtype, buffer.shape, inner, uniform=multicast)
    d.line(f"tw.copy({tensor}, {coords}, {buffer}{', multicast=True' * multicast})")
    d.uses("shared copy", *["multicast"] * multicast)


def fill(d, buffer, inner=None):
    """Gives every element of a shared buffer a value."""
    kind = d.weighted({"copy": 6, "store": 3, "clear": 2, "rows": 2 * (len(buffer.shape) > 1 and buffer.shape[0] <= 8)})
    if kind == "copy":
        copy_into(d, buffer, inner)
    elif kind == "store":
        value = tiles.tile_like(d, buffer.shape, buffer.dtype, buffer.bound)
        d.line(f"tw.store({buffer}, {(0,) * len(buffer.shape)}, {value})")
        d.uses("shared store")
    elif kind == "rows":
        with d.block(f"for {(row := d.name('i'))} in range({buffer.shape[0]}):"):
            d.scope.scalars.append(tensors.Scalar(row, buffer.shape[0] - 1))
            copy_into(d, replace(buffer, text=f"{buffer}[{row}]", shape=buffer.shape[1:]))
    else:
        d.line(f"tw.clear({buffer})")
        d.uses("shared clear")
        write(d, buffer)


def new_buffer(d, shape=None, dtype=None, inner=None):
    shape, dtype = shape or d.shape(), dtype or d.dtype()
    d.line(f"{(name := d.name('b'))} = tw.shared({shape}, tw.{dtype})")
    fill(d, buffer := shared_memory(name, shape, dtype), inner)
    d.scope.memories.append(buffer)
    d.uses("shared buffer")
    return buffer


def new_workspace(d):
    """A part of a global tensor that only this block, or this iteration of tw.tiles, uses."""
    shape, dtype = d.shape(d.pick(1, 2, 2, 3)), d.dtype()
    tensor = tensors.new_array(d, dtype, (d.owner.most + 1, *shape), "small")
    names = [tensor, d.argument("t", d.arguments[tensor])] if d.chance(0.2) else [tensor]
    for name in names:
        d.line(f"{(view := d.name('w'))} = {name}[{d.owner}]")
        d.scope.memories.append(Memory(view, shape, dtype, is_writable=True, bound=_bound(dtype)))
    d.uses("global tensor written and read", *["argument passed twice"] * (len(names) > 1))
    write(d, d.scope.memories[-1])
    return d.scope.memories[-len(names)]


def write(d, memory):
    space = "shared" if memory.is_shared else "global"
    weights = {"store": 6, "clear": 2, "scalar": 1, "copy": 3 * memory.is_shared, "add": 3 * (memory.dtype in ATOMIC)}
    kind = d.favoured(weights)
    view = tensors.view_of(d, memory, static=kind == "copy")
    if kind == "copy" and view.is_static:
        copy_into(d, view)
    elif kind == "clear":
        d.line(f"tw.clear({view})")
        d.uses(f"{space} clear")
    elif kind == "scalar":
        d.line(f"tw.store({view}, {as_tuple(f'{tensors.scalar(d)} % {n}' for n in view.shape)}, 1)")
        d.uses(f"{space} scalar store")
    else:
        shape, wants_old = tensors.box_shape(d, view), kind == "add" and d.chance(0.5)
        value = tiles.tile_like(d, shape, view.dtype, view.bound)
        coords = tensors.place_in(d, view, shape, writes=True, unique=kind != "add" or wants_old)
        call = f"tw.{'atomic_add' if kind == 'add' else 'store'}({view}, {coords}, {value})"
        if wants_old:
            d.define(call, shape, view.dtype, view.bound * 4)
        else:
            d.line(call)
        d.uses(f"{space} {'atomic_add' if kind == 'add' else 'store'}")


def read(d, memory):
    if not memory.is_static or d.chance(0.6):
        tiles.load_from(d, tensors.view_of(d, memory))
        return
    view = tensors.view_of(d, memory, static=True)
    adds = view.dtype in ATOMIC and d.chance(0.35)
    form = (view.dtype, len(view.shape))
    known = [m for m in d.scope.memories if m.is_writable and not m.is_shared and (m.dtype, len(m.shape)) == form]
    if known:
        tensor = d.pick(*known)
        coords = tensors.place_in(d, tensor, view.shape, writes=True)
    else:
        tensor, coords = tensors.new_destination(d, view.dtype, view.shape, "small" if adds else "poison")
    d.line(f"tw.{'atomic_add' if adds else 'store'}({tensor}, {coords}, {view})")
    d.uses("buffer added to global memory" if adds else "buffer stored whole")


def access(d):
    if not d.scope.memories:
        read(d, new_buffer(d) if d.chance(0.6) else new_workspace(d))
        return
    memory = d.pick(*d.scope.memories)
    if memory.is_writable and d.chance(0.55):
        write(d, memory)
        d.uses(*["shared buffer reused"] * memory.is_shared)
        if d.chance(0.4):
            return
    read(d, memory)


def draw_a_ticket(d):
    """Counts in a tensor of this block's own, and uses the old count."""
    dtype, at = d.pick(*ATOMIC), tensors.scalar(d)
    tensor = tensors.new_tensor(d, dtype, (d.owner.most + 1, 2), "small")
    d.line(f"{(name := d.name('s'))} = tw.atomic_add({tensor}, ({d.owner}, {at} % 2), 1).to(tw.int64) % 3")
    d.scope.scalars.append(tensors.Scalar(name, 2, is_uniform=False))
    d.uses("scalar atomic_add")


def add_across_blocks(d):
    tile = tiles.any_tile(d)
    value = tiles.converted(tile, tile.dtype if tile.dtype in ATOMIC else d.pick(*ATOMIC), SMALL)
    tensor = tensors.new_tensor(d, value.dtype, [tensors.fitting_size(d, extent) for extent in value.shape], "small")
    d.line(f"tw.atomic_add({tensor}, {tensors.place_in(d, tensor, value.shape, True, unique=False)}, {value})")
    d.uses("global atomic_add")
