"""The job builders for simulations: from a configuration, and from Python."""
