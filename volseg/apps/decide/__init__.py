"""Likelihood layers: making, smoothing, fusing and deciding."""
