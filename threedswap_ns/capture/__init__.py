"""What people bring, as cameras, photos or splats. Nothing here prompts, or writes to a capture."""
