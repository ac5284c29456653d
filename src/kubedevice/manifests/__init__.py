"""From the user's files to typed objects, with file and line for whatever is wrong."""
