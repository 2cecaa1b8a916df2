"""A parse tree as a file."""

import json
from typing import Any
from xml.etree import ElementTree

from fieldwalk.io.atomic import PathLike, replacing, suffix_of

TREES = (".json", ".svg")


def _drawing(tree: dict[str, Any]) -> str:
    """The objects as SVG, with one group for each kind, to lay over the picture."""

    def add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
        return ElementTree.SubElement(
            parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        )

    size = {name: str(tree[name]) for name in ("width", "height")}
    root = ElementTree.Element(
        "svg", size, xmlns="http://www.w3.org/2000/svg", viewBox="0 0 {width} {height}".format(**size)
    )
    centred = {"fill": "none", "transform": "translate(0.5 0.5)"}  # SVG has whole numbers at pixels' corners.
    layer = add(root, "g", id="curves", stroke="crimson", stroke_linecap="round", stroke_linejoin="round", **centred)
    for curve in tree["curves"]:
        add(
            layer,
            "polyline",
            points=" ".join(f"{x},{y}" for x, y in curve["points"]),
            stroke_width=round(curve["width"], 2),
        )
    layer = add(root, "g", id="points", stroke="teal", **centred)
    for point in tree["points"]:
        add(layer, "circle", cx=round(point["x"], 2), cy=round(point["y"], 2), r=round(point["radius"], 2))
    for kind in ("faces", "words"):
        layer = add(root, "g", id=kind)
        for item in tree[kind]:
            x, y, right, bottom = item["box"]
            width = round(right - x, 1)
            height = round(bottom - y, 1)
            add(layer, "rect", x=x, y=y, width=width, height=height, fill="none", stroke="green")
            if kind == "words":
                add(layer, "text", x=x, y=bottom, font_size=height, textLength=width).text = item["text"]
    return ElementTree.tostring(root, "unicode")


def write_tree(path: PathLike, result: Any) -> None:
    """JSON, with the other solutions under "alternatives"; or SVG, of the first solution."""
    first = result.tree()
    others = [reading.tree() for reading in result.alternatives[1:]]
    text = _drawing(first) if suffix_of(path) == ".svg" else json.dumps(first | {"alternatives": others})
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")
