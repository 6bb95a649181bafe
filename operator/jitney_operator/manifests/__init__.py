"""The objects that a model owns, with one pure builder for each kind."""
