"""The probability that each label is right."""
