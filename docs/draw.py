"""Redraw the pictures of tasks.md from its own examples."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

HERE, names = Path(__file__).parent, {}
plt.switch_backend("agg")
for code, picture in re.findall(
    r"```python\n(.*?)```\s+!\[.*?]\((.*?)\)", (HERE / "tasks.md").read_text("utf-8"), re.DOTALL
):
    exec(code, names)
    plt.savefig(HERE / picture, dpi=85, pil_kwargs={"quality": 88})
