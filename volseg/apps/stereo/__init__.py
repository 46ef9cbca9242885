"""Layered stereo (MSL section 4.2)."""
