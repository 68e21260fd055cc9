"""Two models on the same inputs: calling each as it needs, and pairing what they return."""
