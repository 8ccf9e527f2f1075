"""The task that `make_train` builds from a user's model, data and optimizer."""
