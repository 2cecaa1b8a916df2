"""The napari plugin: a panel for each of `cutout`, `smooth` and `classify`. `napari.yaml` lists them."""
