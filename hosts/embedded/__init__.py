"""Installation and control of the embedded Temporal server. Its background process is in `hosts/daemon`."""
