"""What `add`, `remove` and `risks` do to a config file."""
