"""`audit()` and `pin`: the advisories that match an environment, and the way out of them."""
