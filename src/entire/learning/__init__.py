"""Data sets, models, local training and evaluation, in PyTorch."""
