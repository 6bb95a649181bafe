"""Cost profiles: what one replica of a model costs, as `bench` saves it and `simulate` reads it."""
