"""The rules that ship with trainwarden: one file each, found by the registry."""
