"""Times torch_tfops beside its peers: see docs/performance.md."""
