"""Load tests: how a server's latency follows the rate of requests."""
