"""The public functions, on labelled arrays."""
