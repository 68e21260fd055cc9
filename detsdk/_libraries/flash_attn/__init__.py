"""FlashAttention 2, called directly."""
