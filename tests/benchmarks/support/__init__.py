"""What the benchmarks and the tests share: servers, databases, a browser and tables."""
