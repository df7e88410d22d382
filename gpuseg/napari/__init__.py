"""The napari plugin. It uses public names of gpuseg only, and has no segmentation logic of its own."""
