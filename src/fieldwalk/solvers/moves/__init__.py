"""The kernel of graph-cut moves, in which many sites each choose between two labels at once."""
