"""Tasks: what work between real servers costs a model, in calls and in bytes."""
