"""Sign-up, and the only round loop."""
