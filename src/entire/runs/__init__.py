"""Configuration, and assembling one run from the parts."""
