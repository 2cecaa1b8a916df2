"""`multicut`: partitions of a graph into any number of parts."""
