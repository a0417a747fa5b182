"""Parts of the screen. Each draws lines of styled text."""
