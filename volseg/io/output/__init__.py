"""Writing results so that a stopped run loses nothing."""
