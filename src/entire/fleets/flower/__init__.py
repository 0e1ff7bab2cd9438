"""Real clients over Flower's deployment runtime."""
