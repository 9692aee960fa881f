"""The one process per host that samples the system, gathers what the ranks report, and uploads it all."""
