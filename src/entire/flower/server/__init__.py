"""The operator's side: `serve`, and the fleet of nodes."""
