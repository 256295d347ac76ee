"""The Django admin: it reads the tables directly, and changes them only through `control`."""
