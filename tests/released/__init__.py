"""What a release offered to scripts and to people, and the tests that it is all still there."""
