"""What runs from a checkout: benchmarks and the studies behind the docs."""
