"""Run folders and their leases. Nothing here knows any statistics."""
