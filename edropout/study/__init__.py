"""Several arms and seeds under one protocol, and the report on them. Not a public interface."""
