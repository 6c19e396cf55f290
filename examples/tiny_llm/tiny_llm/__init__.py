"""Three operators of a small language model, as a team might have them before it meets Shoal."""
