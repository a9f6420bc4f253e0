"""Watch one command: collect evidence into a folder, and diagnose from that folder alone."""

from pkgutil import extend_path

# In a checkout's root these sources shadow an installed copy, which holds the compiled parts.
__path__ = extend_path(__path__, __name__)

VERSION = "0.1.0"
