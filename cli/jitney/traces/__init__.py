"""Requests over time, read from a file or generated, for the simulator and the load generator."""
