"""The phantom that the demo segments."""
