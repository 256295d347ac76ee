"""One router for each concept. A route reads its input, calls `control`, and shapes the reply."""
