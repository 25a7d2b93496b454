"""Workers, external programs, the journal and run folders. Nothing here knows any statistics."""
