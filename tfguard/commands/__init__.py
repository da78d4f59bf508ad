"""The commands and remedies. A module here declares each as a `Command`, and `table` finds them."""
