"""From scans to features."""
