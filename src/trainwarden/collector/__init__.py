"""What runs inside a training container: Python 3.8 or later, with nothing installed."""
