"""The `corral` command. `main` declares the flags; the other modules do the work and load only when needed."""
