"""The command line, the scripted cases and the reports."""
