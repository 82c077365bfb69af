"""`stop_signals` is in `threads`."""

from cogstream.tools.threads import stop_signals as stop_signals
