"""Step 3: find the classes in the histogram of the blurred sample."""
