"""A thin reader and writer for each family of image formats, on the library that owns it."""
