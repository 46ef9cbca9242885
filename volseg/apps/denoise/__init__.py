"""Denoising (MSL section 4.3)."""
