"""Reports on the paper's own comparisons: each claim as published, and under equal treatment."""

from edropout.paper._as_published._overview import published_studies_in, write_claims
from edropout.paper._as_published._report import PublishedReport

__all__: list[str] = []
