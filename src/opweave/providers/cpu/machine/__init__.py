"""What runs a compiled region: a small native machine, its arenas and the thread pool."""
