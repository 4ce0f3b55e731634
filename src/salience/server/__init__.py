"""The HTTP interfaces: the team server in `api`, and the local dashboard in `dashboard`."""
