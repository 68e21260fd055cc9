"""Reports describe themselves as a Document; this package turns that into text or HTML."""
