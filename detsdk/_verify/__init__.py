"""Running the work again, and comparing what comes out."""
