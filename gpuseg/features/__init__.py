"""Named features of pixels, built from a specification that a model stores."""
