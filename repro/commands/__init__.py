"""One module for each verb of the command line. Each defines a click command, `command`."""
