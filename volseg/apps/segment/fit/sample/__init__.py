"""Step 1: draw tiles, and leave out what is no part of the scan."""
