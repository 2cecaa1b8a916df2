"""What is found from the bottom up: cues, atoms, and candidates for objects. Nothing here decides."""
