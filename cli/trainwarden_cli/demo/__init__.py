"""`make demo`: the deployed stack at work in the local cloud."""
