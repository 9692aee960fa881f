"""Limits on untrusted input. Each is refused quickly and by name."""

MAX_CHUNK_BYTES = 64 * 1024 * 1024
MAX_JSON_DEPTH = 100
MAX_HOSTS = 512
MAX_DEVICES = 1024
