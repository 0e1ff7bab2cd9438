"""The compiled training path, and the choice of a path."""
