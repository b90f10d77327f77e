"""These tests open a real window. They are skipped without napari or a screen."""

import gc
import os
import sys

import pytest

from imgpipe import ImgpipeError
from imgpipe.viewer import check_can_view

os.environ["NAPARI_CONFIG"] = ""  # so that the user's settings are neither read nor changed
try:
    check_can_view()
except ImgpipeError:
    collect_ignore_glob = ["*.py"]


@pytest.fixture(scope="package")
def window():
    import napari

    viewer = napari.Viewer()
    viewer.window.resize(1200, 800)
    # napari collects garbage for each layer that it removes: slowly, unless old objects stay frozen.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gc, "unfreeze", lambda: None)
        yield viewer
    viewer.close()
    gc.unfreeze()
    gc.collect()  # on this thread, where Qt's objects belong


@pytest.fixture
def viewer(window, workplace, monkeypatch):
    """Empty. An exception in one of Qt's callbacks fails the test."""
    raised = []
    gc.freeze()
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: raised.append(error))
    yield window
    window.dims.ndisplay = 2
    window.layers.clear()
    if raised:
        raise raised[0]


@pytest.fixture
def panel(viewer):
    """Opened as the Plugins menu does."""
    from tests.viewer.user import close, settle

    dock, panel = viewer.window.add_plugin_dock_widget("imgpipe", "Pipeline")
    yield panel
    settle(panel)
    close(viewer, dock, panel)
