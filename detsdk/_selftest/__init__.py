"""`detsdk selftest`: runs the programs in each library's `selftest/` folder on a device."""
