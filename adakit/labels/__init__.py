"""What the user calls their classes: class files, label maps, and the map from names to indices."""
