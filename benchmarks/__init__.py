"""Corral and Nomad side by side, each driven through its HTTP API by the same code."""
