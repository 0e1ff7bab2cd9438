"""A run's durable record: one SQLite file for the money and the training state."""
