"""What goes into an exported zip."""
