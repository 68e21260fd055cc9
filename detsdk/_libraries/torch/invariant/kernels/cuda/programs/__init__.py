"""What runs on the GPU, in Triton's language. Integers have 64 bits, and a grid has one axis."""
