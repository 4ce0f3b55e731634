"""Logging warnings. `logging` is imported on first use, to keep start-up short."""


def log_warning(message: str) -> None:
    """Log `message` on the `salience` logger, which by default is one line on stderr."""
    import logging

    logging.getLogger("salience").warning(message)
