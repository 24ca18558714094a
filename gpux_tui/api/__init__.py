"""GPUXRuntime, the front for Python programs."""
