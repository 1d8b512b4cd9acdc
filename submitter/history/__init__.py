"""What is kept about each job: the SQLite record, its log and its lock."""
