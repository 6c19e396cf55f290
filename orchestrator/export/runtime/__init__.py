"""What an exported package runs. It is copied into each, with the modules that it imports."""
