"""From a project and a target to a plan, and from the plan to a loaded model."""
