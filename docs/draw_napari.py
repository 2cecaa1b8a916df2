"""Redraw the screenshot of the napari plugin. With no screen, run it under `xvfb-run`."""

from pathlib import Path

import napari
from PIL import Image
from qtpy.QtTest import QTest
from skimage import data

# Clicks on the two upper rows of coins, as (row, column)
CLICKS = [(54, 44), (56, 100), (51, 155), (51, 215), (52, 276), (43, 334)]
CLICKS += [(124, 45), (125, 103), (127, 153), (124, 205), (119, 271), (124, 336)]

viewer = napari.Viewer()
viewer.window.resize(1280, 760)
viewer.add_image(data.coins(), name="coins")
_, panel = viewer.window.add_plugin_dock_widget("fieldwalk", "Cut out")
panel.objects_only.value = True
panel.new_paint.native.click()
strokes = panel.paint.value
strokes.brush_size = 7
for label, click in enumerate(CLICKS, start=1):
    strokes.paint(click, label)
while not panel.status.value.startswith("Done"):
    QTest.qWait(100)
panel.run()  # Again, so that the time shown is not that of loading kernels
while not panel.status.value.startswith("Done"):
    QTest.qWait(10)
viewer.reset_view()
QTest.qWait(300)
screenshot = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
screenshot.save(Path(__file__).parent / "pictures" / "napari.jpg", quality=85)
viewer.close()
