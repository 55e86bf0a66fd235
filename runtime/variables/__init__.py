"""Variables: state that lives in a session, or in eager execution."""
