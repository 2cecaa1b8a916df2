site_name: fieldwalk
site_dir: build/manual
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            extensions: [docs/unlisted.py]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Home: index.md
  - tutorial.md
  - Gallery: [tasks.md, stereo.md, smoothing.md, classify.md, cutout.md, photographs.md, faces-and-words.md, reconstruct.md, rasters.md]
  - Fields: [models.md, choosing.md, minimising.md, proofs.md, sampling.md, multicut.md, switching.md]
  - Files and scale: [command.md, napari.md, files.md, large.md, limits.md]
  - reference.md
  - Evidence: [benchmarks.md, paper.md, theory.md]
  - architecture.md
