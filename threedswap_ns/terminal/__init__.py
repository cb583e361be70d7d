"""What every command shows in a terminal, and how it ends."""
