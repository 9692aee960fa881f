"""What runs inside a training container: Python 3.8 or later, with nothing installed.

Whatever `boot` imports is loaded before the user's script, and would hide a module of theirs with the same name. So
those modules use little but `os` and built-in modules.
"""
