"""Trials before sign-up, so that a job that cannot train is refused before anyone signs."""
