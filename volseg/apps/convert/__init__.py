"""Opening images, and saving images and results."""
