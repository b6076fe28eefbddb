"""From paths to checked sets of images with their labels. It knows no model."""
