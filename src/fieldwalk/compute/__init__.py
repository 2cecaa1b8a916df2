"""SIMD lanes, random streams, compilation and threads."""
