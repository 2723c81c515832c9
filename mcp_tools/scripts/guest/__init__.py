"""The code that runs inside the sandbox, on CPython 3.14 compiled to WebAssembly.

The gateway never imports it: `scripts/image.py` builds it into the sandbox's image. A script can
change anything here, so none of it is a guard. The guards are the host's, in `scripts/sandbox.py`.
"""
