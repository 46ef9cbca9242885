"""Segmenting by intensity: the model, its fit and its methods."""
