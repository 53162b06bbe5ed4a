"""Problems, configs, timings and answers. Needs only the standard library."""
