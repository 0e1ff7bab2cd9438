"""The server optimiser for tables, with its prior."""
