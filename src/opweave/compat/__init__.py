"""Drop-ins for the Python interfaces of other runtimes."""
