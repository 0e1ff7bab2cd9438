"""Boosted trees on tables, with one message a round. Nothing here loads PyTorch."""
