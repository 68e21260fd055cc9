"""What detsdk can ask of a library, and the kinds of control that libraries build on."""
