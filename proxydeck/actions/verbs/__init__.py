"""One file for each command. A verb turns a request into edits, and chooses the steps and guards of its plan."""
