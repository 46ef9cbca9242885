"""Spatial filters: immutable values, each with a halo and a call on one block."""
