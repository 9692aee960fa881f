"""SageMaker's training and processing jobs, with the life cycle and the strictness that moto lacks."""
