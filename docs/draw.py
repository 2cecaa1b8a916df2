"""Redraw the pictures of the tutorial and the gallery from their own examples."""

import re
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).resolve().parent
plt.switch_backend("agg")
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    for page in ("tutorial.md", "tasks.md", "classify.md", "cutout.md", "photographs.md", "reconstruct.md"):
        names, text = {}, (HERE / page).read_text("utf-8")
        for code, picture in re.findall(r"```python\n(.*?)```(?:\s+!\[.*?]\((.*?)\))?", text, re.DOTALL):
            exec(code, names)
            if picture:
                plt.savefig(HERE / picture, dpi=85, pil_kwargs={"quality": 88})
