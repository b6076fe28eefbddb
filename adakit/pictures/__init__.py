"""Single pictures: decoding them as a viewer would, scaling deep values, cutting tiles and drawing over them."""
