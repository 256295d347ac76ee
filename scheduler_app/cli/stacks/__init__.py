"""`corral stack`."""
