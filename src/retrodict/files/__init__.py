"""Reading the files that users and their programs write. It knows no statistics."""
