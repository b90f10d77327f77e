"""What a run leaves on disk: where it goes, whether it is still current, and the cohort's tables."""
