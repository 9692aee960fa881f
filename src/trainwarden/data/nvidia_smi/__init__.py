"""Readers of nvidia-smi logs: CSV, and the default table printed again and again."""
