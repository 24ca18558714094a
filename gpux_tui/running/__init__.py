"""From a project and a target to a session that runs it."""
