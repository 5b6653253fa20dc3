"""Other people's engines: what they are, where they run, and what their findings hold."""
