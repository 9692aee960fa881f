"""The rules, the engine that runs them, and its two drivers: analysis and the evaluator."""
