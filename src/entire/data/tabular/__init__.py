"""From clients' tables to a model's inputs: summaries, the agreed encoding, and checks on the columns."""
