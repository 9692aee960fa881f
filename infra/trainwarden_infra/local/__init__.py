"""The deployed stack on moto, under a virtual clock."""
