"""Jobs, nodes and agent messages as frozen types. Nothing here imports Django."""
