"""Likelihood layers on one block: how they are made, filtered, fused and decided."""
