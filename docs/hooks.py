"""The parts of the built manual that come from elsewhere: the README as its home, and each command's options."""

import subprocess
import sys
from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    readme = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))


def on_page_markdown(markdown, **_):
    if "<!-- commands -->" not in markdown:
        return markdown
    arguments = [sys.executable, "-m", "typer", "fieldwalk.cli.app", "utils", "docs", "--name", "fieldwalk"]
    listing = subprocess.run(arguments, capture_output=True, check=True, encoding="utf-8").stdout
    return markdown.replace("<!-- commands -->", listing[listing.index("\n## ") :].replace("\n## ", "\n### "))
