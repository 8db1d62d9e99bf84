"""Takes a built kernel through the stages again, and fills in the page."""

import base64
import hashlib
from collections.abc import Iterator
from importlib import resources

import jinja2
from mlir import ir

from tilewright.runtime.built import Built
from tilewright.show.listings import ir_listing, ptx_listing, with_callers
from tilewright.show.memory import arrangements_of, shared_regions, tensor_regions
from tilewright.show.notes import notes_of
from tilewright.show.places import Places
from tilewright.show.registers import tiles_of
from tilewright.show.steps import steps_of
from tilewright.show.timing import Timing, timeline_tab
from tilewright.show.work import mmas_of, roles_of
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel, blocks_of, walk
from tilewright_dialect.targets import TENSOR_COLUMNS, Target
from tilewright_lowering import remarks
from tilewright_lowering.interface import STAGES, Options
from tilewright_lowering.pipeline import PIPELINES, parse, run_passes
from tilewright_lowering.scheduler.charts import charts_of

_NO_FILE = "<stored>"
_SCRIPTS = ("colours.js", "pictures.js", "timeline.js", "links.js")


def page_for(built: Built, timing: Timing | None = None) -> str:
    program, places = built._program, Places()
    listings, pictures = {}, {}
    with remarks.collected() as found:
        for stage, module in _stages(built.ir("tile"), Options(program.target, wait_timeout=program.is_debug)):
            with module.context, module.operation.location:
                kernels = Kernel.all_in(module.operation)
                if stage == "tile":
                    places.at(kernels[0].operation.location)  # so that its file is shown first
                listings[stage] = ir_listing(module, places)
                if stage == "synced":
                    pictures = _pictures(kernels[0], program.target, places)
    listings["ptx"] = ptx_listing(built.ptx, places)
    listings |= {stage: with_callers(listings[stage], listings["tile"]) for stage in ("nvgpu", "nvvm", "ptx")}
    return _render(
        built=built,
        program=program,
        listings=listings,
        notes=notes_of(found, places),
        timeline=timing and timeline_tab(timing, places),
        excerpts=places.excerpts(),
        tensor_columns=TENSOR_COLUMNS,
        **pictures,
    )


def _stages(text: str, options: Options) -> Iterator[tuple[str, ir.Module]]:
    """One module, changed in place."""
    module, done = _parsed(text), 0
    for stage in STAGES[:-1]:
        run_passes(module, PIPELINES[stage][done:], options)
        done = len(PIPELINES[stage])
        yield stage, module


def _parsed(text: str) -> ir.Module:
    """The stored format has no locations for a loop's arguments or an implied `scf.yield`: they get their op's."""
    module = parse(text, _NO_FILE)
    for operation in walk(module.body):
        if source_lines(operation.location)[0].file == _NO_FILE:
            operation.location = operation.parent.location
        for block in blocks_of(operation) if operation.name != Kernel.OP_NAME else ():
            for argument in block.arguments:
                argument.set_location(operation.location)
    return module


def _pictures(kernel: Kernel, target: Target, places: Places) -> dict[str, object]:
    """Plain data, since the kernel is about to be lowered further."""
    return {
        "roles": roles_of(kernel, places),
        "mmas": mmas_of(kernel, places),
        "charts": charts_of(kernel),
        "steps": steps_of(kernel, places),
        "tiles": tiles_of(kernel, places),
        "shared": shared_regions(kernel, places),
        "tensor": tensor_regions(kernel, places),
        "arrangements": arrangements_of(kernel, target, places),
    }


def _render(**content: object) -> str:
    assets = resources.files(__package__) / "assets"
    template, style, *scripts = ((assets / name).read_text("utf-8") for name in ("page.html", "page.css", *_SCRIPTS))
    script = "\n".join(scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(template).render(style=style, script=script, script_digest=digest, **content)
