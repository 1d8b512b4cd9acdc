"""What the user's source folder declares: its dependencies and its commands."""
