"""Problems in which each site has two options, with costs of any sign: their terms, roof duality and spins."""
