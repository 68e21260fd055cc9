"""What all three verbs share."""
