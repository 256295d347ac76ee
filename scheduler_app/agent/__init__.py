"""The node agent: runs what the server assigns, and reports how it fares."""
