"""What was learned from timings, and how it is stored. The shipped files are in `calibrations/`."""
