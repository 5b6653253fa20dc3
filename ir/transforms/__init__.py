"""Changes to a typed module that belong to no one engine, and the driver that applies rules."""
