"""A finished run's model and its predictions."""
