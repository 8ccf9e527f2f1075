"""Where the method helps and where it does not, on a fixed list of small real tasks."""
