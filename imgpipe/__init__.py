"""Fast YAML pipelines for medical and scientific images, on CPU and GPU."""

import sys

import lazy_loader

__version__ = "0.1.0"
# `__init__.pyi` lists the names. Each loads on first use, so that `imgpipe --help` does not wait for NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "IPython" in sys.modules:
    from imgpipe import notebook

    notebook.register()
