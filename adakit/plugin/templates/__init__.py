"""What `adakit new-plugin` starts from: one working component of each kind."""
