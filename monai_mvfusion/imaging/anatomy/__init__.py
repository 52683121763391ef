"""What a thumbnail shows: whether there is a breast, whether it is a negative, its outline, and film borders."""
