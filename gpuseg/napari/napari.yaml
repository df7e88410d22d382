name: gpuseg
display_name: gpuseg
categories: [Annotation, Measurement, Segmentation]
contributions:
  commands:
    - id: gpuseg.paint
      python_name: gpuseg.napari.paint:PaintWidget
      title: Train a classifier by painting
    - id: gpuseg.regions
      python_name: gpuseg.napari.tools:RegionsWidget
      title: Divide an image into regions
    - id: gpuseg.walker
      python_name: gpuseg.napari.tools:WalkerWidget
      title: Grow strokes with the random walker
    - id: gpuseg.objects
      python_name: gpuseg.napari.tools:ObjectsWidget
      title: Split a class into objects and measure them
  widgets:
    - command: gpuseg.paint
      display_name: Paint
    - command: gpuseg.regions
      display_name: Regions
    - command: gpuseg.walker
      display_name: Random walker
    - command: gpuseg.objects
      display_name: Objects
