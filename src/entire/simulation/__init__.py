"""Simulated clients, with their costs, dropouts and cheats."""
