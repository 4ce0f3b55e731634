"""The client for `salience serve`, and the protocol that it shares with the server."""
