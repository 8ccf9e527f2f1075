"""The settings and tasks of the package's own models: the networks and the linear model."""
