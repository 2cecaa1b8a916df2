"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from collections.abc import Mapping
from html import escape
from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from fieldwalk.display.panels import Panel
from fieldwalk.display.plots import draw_panel
from fieldwalk.display.result import brief
from fieldwalk.io.atomic import PathLike, replacing
from fieldwalk.report.classes import class_table
from fieldwalk.tasks.smooth.review import Review

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff }}
body {{ max-width: 78rem; margin: 2rem auto; padding: 0 1rem }}
main {{ display: grid; grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr)); gap: 1rem }}
img {{ width: 100% }}
table {{ border-collapse: collapse }}
th, td {{ text-align: left; padding: .2rem 2rem .2rem 0; border-bottom: 1px solid #dde1e8; overflow-wrap: anywhere }}
.number {{ text-align: right }}
.swatch {{ display: inline-block; width: 1em; height: 1em; margin-right: .5em; vertical-align: middle }}
.warning {{ background: #fff3d6; border-left: 4px solid #d98e04; padding: .6rem 1rem }}
</style>
<h1>{title}</h1>
{warnings}
<main>{figures}</main>
{classes}
<h2>Diagnostics</h2>
<table>{rows}</table>
</html>
"""


def _figure(panel: Panel) -> str:
    figure = Figure(figsize=(7, 4.8), layout="constrained")
    stream = BytesIO()
    axes = figure.subplots()
    draw_panel(axes, panel)
    figure.savefig(stream, format="png", dpi=110)
    return f'<img alt="{escape(axes.get_title())}" src="data:image/png;base64,{b64encode(stream.getvalue()).decode()}">'


def write_report(path: PathLike, title: str, result: Any, facts: Mapping[str, Any], warnings: list[str]) -> None:
    """Write a result's panels and a table of `facts`."""
    rows = [(name.replace("_", " "), brief(value)) for name, value in facts.items() if value is not None]
    page = _PAGE.format(
        title=escape(title),
        warnings="".join(f'<p class="warning">{escape(warning)}</p>' for warning in warnings),
        figures="\n".join(map(_figure, result.panels())),
        classes=class_table(result) if isinstance(result, Review) else "",
        rows="\n".join(f"<tr><th>{escape(name)}</th><td>{escape(value)}</td></tr>" for name, value in rows),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, "utf-8", "replace")
