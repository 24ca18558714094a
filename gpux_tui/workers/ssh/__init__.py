"""Another machine, reached with the system's own ssh."""
