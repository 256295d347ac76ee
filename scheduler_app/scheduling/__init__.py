"""Pure decisions: no Django, I/O, clock or hidden state."""
