"""The generated pages under docs/ say what the declarations say."""

import importlib
import itertools

import pytest

from tilewright_dialect.definition import OPS
from tilewright_lowering.passes import PASSES
from tilewright_lowering.pipeline import PIPELINES


@pytest.mark.parametrize(("package", "page"), [("tilewright_dialect", "dialect"), ("tilewright_lowering", "passes")])
def test_page_is_current(package, page, pytestconfig):
    stored = (pytestconfig.rootpath / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert stored == importlib.import_module(f"{package}.reference").page(), "run `make docs`"


def test_every_op_and_pass_is_documented():
    assert [name for name, op in OPS.items() if not op.__doc__] == []
    assert [name for name, entry in PASSES.items() if not entry.description] == []


def test_each_stage_continues_the_one_before():
    stages = list(PIPELINES.values())
    for earlier, later in itertools.pairwise(stages):
        assert later[: len(earlier)] == earlier
