"""Differential privacy: what a run does differently under `[privacy]`, and the accounting."""
