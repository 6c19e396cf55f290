"""Racecheck and Synccheck: happens-before clocks, shadow memory and barrier protocols."""
