"""The local cluster behind `make run` and the end-to-end tests."""
