"""Jobs, policies, findings and the table: what the Lambdas, the evaluator and the CLI share."""
