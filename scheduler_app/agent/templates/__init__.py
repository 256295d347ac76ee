"""Renders tasks' templates, and again whenever what they read changes."""
