"""Files: images, models and results."""
