"""The language of `template` blocks: Go's, with the functions that Nomad gives it."""
