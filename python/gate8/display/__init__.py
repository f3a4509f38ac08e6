"""What users read: tables, progress bars and JSON."""
