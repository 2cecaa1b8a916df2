"""What the pixels cost under each kind of region and object."""
