"""The PyTorch learner: local training, evaluation and saving for any `nn.Module`."""
