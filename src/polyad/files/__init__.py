"""Reading tensors from the files that users have."""
