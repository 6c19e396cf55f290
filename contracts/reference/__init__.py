"""Runs a contract's own code with torch. Import it only inside the sandbox."""
