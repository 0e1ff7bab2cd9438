"""What a family of models gives to each door: a simulation, a server, a node, and predictions."""
