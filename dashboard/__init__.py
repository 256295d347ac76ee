"""The browser interface: pages, forms and the live socket."""
