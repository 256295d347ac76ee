"""Stacks: versions and releases, the attempts that carry them out, and what they own."""
