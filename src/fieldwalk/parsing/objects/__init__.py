"""What stands in front of the regions: curves, points, faces and words."""
