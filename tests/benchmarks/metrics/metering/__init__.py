"""Hardware counters and energy of single configs, against which the metrics are checked."""
