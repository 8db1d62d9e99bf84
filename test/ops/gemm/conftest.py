"""Lets the GEMMs' tests import the module beside them, and undoes what they do to the settings."""

import sys
from pathlib import Path

import pytest

from tilewright.ops.gemm import launch, settings
from tilewright.ops.gemm.cost_model import Choice
from tilewright.runtime.launch.launchable import Recent

sys.path.append(str(Path(__file__).parent))


@pytest.fixture(autouse=True)
def _default_settings(monkeypatch):
    monkeypatch.setattr(settings, "current", settings.Settings())


@pytest.fixture
def use_tiling(monkeypatch):
    """Overrules the cost model, which would give small problems only small tiles."""

    def use(tiling, chunk=0, is_split=False):
        monkeypatch.setattr(launch, "_plans", Recent())
        monkeypatch.setattr(launch, "choose_tiling", lambda *_: tiling)
        monkeypatch.setattr(launch, "choose_dense", lambda *_: Choice(tiling, chunk, is_split))

    return use
