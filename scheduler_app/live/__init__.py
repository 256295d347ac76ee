"""What lives on the web process's event loop, for the API and the dashboard alike."""
