"""Learning from timings. Nothing here runs while a question is answered."""
