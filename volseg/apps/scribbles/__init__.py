"""Segmentation from strokes that a user has painted."""
