"""A timeline in the Trace Event format, which Perfetto and Chrome's own viewer open."""

import json
from collections.abc import Iterator

from tilewright.runtime.timeline import Timeline

_MOST_BLOCKS = 8


def trace_of(timeline: Timeline, hertz: float, summary: str) -> str:
    """Each block is a process, and each role a thread."""
    events = list(_events(timeline, 1e6 / hertz))
    return json.dumps({"displayTimeUnit": "ns", "otherData": {"summary": summary}, "traceEvents": events})


def _events(timeline: Timeline, microseconds_per_cycle: float) -> Iterator[dict[str, object]]:
    probes = timeline.probes
    places = [phase.place for phase in probes.phases]
    for process, block in enumerate(timeline.some_blocks(_MOST_BLOCKS), 1):

        def time_of(cycle: int, start: int = block.start) -> float:
            return round(start / 1000 + cycle * microseconds_per_cycle, 3)

        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": f"block {block.number}"}}
        for track in block.tracks:
            thread = {"pid": process, "tid": 100 * process + track.role}  # a thread's number is its own in the trace
            yield {"ph": "M", "name": "thread_name", **thread, "args": {"name": probes.name_of(track.role)}}
            for number, start, cycles in track.spans():
                # Both ends are rounded, since a viewer drops a span that overlaps the next by even a nanosecond.
                span = {"ts": time_of(start), "dur": round(time_of(start + cycles) - time_of(start), 3)}
                phase, details = probes.phases[number], {"source": places[number], "cycles": cycles}
                yield {"ph": "X", "name": phase.name, "cat": phase.activity, **thread, **span, "args": details}
