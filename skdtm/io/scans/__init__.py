"""Read scans, and bring them to one grid."""
