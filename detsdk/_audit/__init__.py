"""Facts about the environment, and the advisories that match them."""
