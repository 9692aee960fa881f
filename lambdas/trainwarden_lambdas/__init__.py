"""The stack's Lambda functions. They need only boto3."""
