import sys

import pytest


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """Works in an empty folder. Loading a kernel's file adds its folder to the module path, which is then undone.

    The commands see no GPU. They compile in a forked child, which cannot start a driver that another test has started.
    """
    monkeypatch.setattr("tilewright.runtime.driver.device_count", lambda: 0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
