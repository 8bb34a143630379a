"""Drop-in storage for agent frameworks, a module a framework, each built on the public API alone."""
