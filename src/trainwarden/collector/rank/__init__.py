"""What runs in a training process once it takes steps."""
