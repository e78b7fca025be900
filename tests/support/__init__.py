"""What the tests share: environments, small projects, and a way to run the command."""
