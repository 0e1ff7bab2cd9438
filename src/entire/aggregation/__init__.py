"""The arithmetic of a round, on plain arrays. State is handed in."""
