"""A partner's side: `add_handlers`, and what a node does with each message."""
