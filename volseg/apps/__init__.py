"""One folder for each application, named as its command is."""
