"""What a user asks for, from start to end: run, resume, adapt and sweep."""
