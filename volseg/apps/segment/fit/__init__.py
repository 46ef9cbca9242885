"""Fitting one model to a whole image: sample, find the classes, measure, simulate and tune."""
