"""Install PyTorch C++/CUDA extensions, and prove that they work."""

__version__ = "0.1.0"
