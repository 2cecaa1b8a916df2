"""`classify`: unsupervised classes by a hidden Markov random field with a bias field."""
