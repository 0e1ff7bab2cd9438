"""Every setting with its default and its limits, and how settings are read."""
