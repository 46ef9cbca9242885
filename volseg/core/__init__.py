"""Geometry, units and compiling, which every other part uses."""
