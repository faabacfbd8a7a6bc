"""What OVL's operators and kernels of raw UOps share: checked accesses, and the way into a tensor graph."""
