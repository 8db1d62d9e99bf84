"""A profile as the Timeline tab draws it."""

from typing import NamedTuple

from tilewright.runtime.timeline import Share, Timeline
from tilewright.show.places import At, Places, Span

_MOST_BLOCKS = 4


class Timing(NamedTuple):
    timeline: Timeline
    summary: str
    method: str


class Row(NamedTuple):
    share: Share
    at: At
    where: list[Span]
    phases: list[int]  # those that it counts


class RoleTimes(NamedTuple):
    name: str
    rows: list[Row]


class TimelineTab(NamedTuple):
    summary: list[Span]
    method: str
    roles: list[RoleTimes]
    blocks: list[dict[str, object]]  # for the script


def timeline_tab(timing: Timing, places: Places) -> TimelineTab:
    timeline, probes = timing.timeline, timing.timeline.probes
    keys = [(phase.role, phase.name, phase.place) for phase in probes.phases]

    def row(share: Share) -> Row:
        phase = share.phase
        alike = [number for number, key in enumerate(keys) if key == (phase.role, phase.name, phase.place)]
        at = places.of(line for number in alike for lines in probes.phases[number].sources for line in lines)
        return Row(share, at, places.spans(phase.place), alike)

    roles = [RoleTimes(probes.name_of(n), list(map(row, timeline.shares(n)))) for n in range(len(probes.roles))]
    blocks: list[dict[str, object]] = [
        {
            "number": block.number,
            "tracks": [{"phases": track.phases.tolist(), "edges": track.edges.tolist()} for track in block.tracks],
        }
        for block in timeline.some_blocks(_MOST_BLOCKS)
    ]
    return TimelineTab(places.spans(timing.summary), timing.method, roles, blocks)
