"""One module for each question: rankings, estimates, workloads, sweeps and the rest."""
