"""What can run a model on this machine: providers, hardware, environments and workers."""
