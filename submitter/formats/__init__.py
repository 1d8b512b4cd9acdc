"""Text to a Job in each dialect, and a Job back to text."""
