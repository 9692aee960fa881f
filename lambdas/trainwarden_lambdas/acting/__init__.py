"""The parts of act. `conditions` and `planner` decide and are pure; the others talk to AWS."""
