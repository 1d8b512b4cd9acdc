"""What goes into a training image, and the builders that make and push it."""
