"""Likelihoods, their statistics, and EM."""
