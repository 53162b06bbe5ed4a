"""The commands of `make bench`."""
