"""The engine: cut an image into blocks, run one function on each, and merge or store the parts."""
