"""Checks the silicon metrics against hardware counters and the energy that the board drew."""
