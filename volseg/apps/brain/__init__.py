"""Brain tissue: the default method with a bias field, named classes and partial volumes."""
