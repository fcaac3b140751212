"""The networks as torch modules. Scanning on a CPU never imports this package."""
