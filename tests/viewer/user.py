"""What a user does with the window."""

import shlex

import numpy as np
from qtpy.QtCore import QCoreApplication, QEvent, Qt
from qtpy.QtTest import QTest

import imgpipe
from imgpipe.cli import main
from tests.cohorts import wait_until


def until(condition):
    wait_until(lambda: QCoreApplication.processEvents() or condition(), pause=0.005)


def settle(panel):
    """The panel's message, once it has nothing left to do."""
    until(lambda: not panel.busy)
    return panel.status.text()


def close(viewer, dock, panel):
    viewer.window.remove_dock_widget(dock)
    panel.deleteLater()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def drop(viewer, image, name):
    imgpipe.write(image, name)
    return viewer.open(name, plugin="imgpipe")[0]


def pick(menu, text):
    index = menu.findText(text)
    assert index >= 0, text
    menu.setCurrentIndex(index)
    menu.activated.emit(index)


def enter(panel, name, text):
    control = panel.steps.controls[name]
    field = getattr(control, "field", control)
    field.selectAll()
    QTest.keyClick(field, Qt.Key.Key_Delete)
    QTest.keyClicks(field, text)
    QTest.keyClick(field, Qt.Key.Key_Return)
    return settle(panel)


def tick(panel, name):
    next(box for link, box in panel.steps.ticks.items() if str(link) == name).click()
    return settle(panel)


def names(viewer, visible=False):
    return [layer.name for layer in viewer.layers if layer.visible or not visible]


def value_at(layer, position):
    return layer.get_value(position, world=True)


def as_shown(image):
    """nibabel's view of a scan, as superior, anterior, right."""
    from nibabel.orientations import apply_orientation, io_orientation

    return apply_orientation(image.data, io_orientation(image.affine)).T


def save_and_run(panel, path):
    """Runs the command that the panel offers, into `out`."""
    panel.save(path)
    message = settle(panel)
    assert message.startswith("Saved."), message
    program, *arguments = shlex.split(message.partition("\n")[2])
    assert (program, main(arguments)) == ("imgpipe", 0)


def brightest_on_screen(viewer):
    """As (right, up) from the canvas's centre, in shares of its size."""
    for overlay in viewer.canvas.overlays.values():
        overlay.visible = False
    picture = viewer.screenshot(flash=False)[..., :3].min(-1)
    row, column = np.argwhere(picture > 200).mean(0) / picture.shape
    return column - 0.5, 0.5 - row
