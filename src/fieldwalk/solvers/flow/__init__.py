"""Maximum flow: the network, two methods that work on it, and `find_cut`, which joins them."""
