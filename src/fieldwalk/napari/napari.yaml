name: fieldwalk
display_name: fieldwalk
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: fieldwalk.cutout
      title: Cut out objects from strokes
      python_name: fieldwalk.napari.cutout:CutoutPanel
    - id: fieldwalk.smooth
      title: Clean a classifier's map
      python_name: fieldwalk.napari.smooth:SmoothPanel
    - id: fieldwalk.classify
      title: Classify tissues without examples
      python_name: fieldwalk.napari.classify:ClassifyPanel
  widgets:
    - command: fieldwalk.cutout
      display_name: Cut out
    - command: fieldwalk.smooth
      display_name: Smooth
    - command: fieldwalk.classify
      display_name: Classify
