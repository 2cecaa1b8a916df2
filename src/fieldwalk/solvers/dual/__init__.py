"""The dual of the linear relaxation in float64, for factors of any order, and the proofs that rest on it."""
