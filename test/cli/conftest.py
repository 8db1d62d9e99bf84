import sys

import pytest


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """Works in an empty folder. Loading a kernel's file adds its folder to the module path, which is then undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
