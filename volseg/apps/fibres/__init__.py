"""Fibre orientations from diffusion MRI."""
