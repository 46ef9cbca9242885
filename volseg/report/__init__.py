"""Pages and tables that go with a result."""
