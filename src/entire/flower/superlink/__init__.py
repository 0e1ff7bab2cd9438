"""Flower's SuperLink, with the checks that it lacks."""
