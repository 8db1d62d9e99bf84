"""Probes, which record when a role reaches them. No author writes these: `tile-insert-probes` places them."""

from tilewright_dialect.attribute_codecs import INT
from tilewright_dialect.definition import Attribute, Op, operand, optional
from tilewright_dialect.effects import writes
from tilewright_dialect.kinds import GLOBAL, INDEX, TILE


class AnyProbe(Op):
    """One thread of the role writes to a part of `records` that is its own, so a probe needs no synchronisation."""

    internal = True
    ordered = True
    noun = "a probe"
    records = operand(GLOBAL, writes())


class StartProbes(AnyProbe, name="start_probes"):
    """Records the start of the block's role number `role`. Only one block in every `step` records anything."""

    step = operand(INDEX)
    role = Attribute(INT)


class Probe(AnyProbe, name="probe"):
    """Records that `phase` begins, once the load that gives `awaited` has arrived. A full buffer takes no more."""

    awaited = optional(TILE)
    phase = Attribute(INT)


class EndProbes(AnyProbe, name="end_probes"):
    """Records the end of the role, for which the buffer always has room."""
