"""Step 4: measure the imaging, tune the sweeps on a simulation of it, and check them."""
