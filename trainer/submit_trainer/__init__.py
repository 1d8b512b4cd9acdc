"""What runs inside the container. It never imports `submitter`."""
