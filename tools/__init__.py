"""What a person runs: the commands, the serving loop, the dashboard and the benchmarks."""
