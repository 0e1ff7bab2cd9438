"""Many runs: comparisons, and the paper's experiments."""
